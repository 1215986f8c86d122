"""Approvals and business keys: who may authorise an effect, and which of several calls applies it."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import LONG_LEASE_ENV
from tests.support.effects.helpers import (
    OFFICER_APPROVAL,
    build_step,
    count_requests_and_effects,
    expect_api_error,
    expire_call,
    get_response_status,
    run_effects_cluster,
    start_steps_flow,
    wait_for_failure,
    wait_for_matching_call,
    wait_for_results,
)
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with run_effects_cluster(new_cluster, "pay", "pay-approved", env=LONG_LEASE_ENV) as cluster:
        yield cluster


def start_pending_approval(mesh, tag, **options):
    """Start an execution that waits for an approval, and return its id and its question's id."""
    execution_id = start_steps_flow(mesh, build_step("pay-approved", tag, **{"approval": OFFICER_APPROVAL} | options))
    return execution_id, mesh.wait_for_questions(execution_id)[0].id


def test_an_approval_shows_the_exact_input_and_needs_the_role(mesh, tag):
    execution_id, question_id = start_pending_approval(mesh, tag, value=250)
    (approval,) = mesh.get_client_for("ana").questions(execution_id=execution_id).items
    assert (approval.kind, approval.payload, approval.roles) == ("approval", {"tag": tag, "value": 250}, ("officer",))
    assert mesh.client.execution(execution_id).status == "waiting"
    for principal, status, cause in (("vic", 403, "officer"), ("olga", 403, "officer"), ("sam", 404, "no question")):
        with expect_api_error(status, cause):
            mesh.get_client_for(principal).approve(question_id)
    for answer in ("yes", True, {"approved": "false"}, {"approved": True, "value": 1}):
        with expect_api_error(422, "approved"):
            mesh.get_client_for("ana").answer(question_id, answer)
    assert count_requests_and_effects(mesh, tag) == (0, 0)

    decision = mesh.get_client_for("ana").approve(question_id, comment="Checked.").decision
    assert (decision.by, decision.approved, decision.comment) == ("ana", True, "Checked.")
    assert (wait_for_results(mesh, execution_id)[0]["value"], count_requests_and_effects(mesh, tag)) == (250, (1, 1))


def test_a_rejection_reaches_the_graph_and_applies_nothing(mesh, tag):
    execution_id, question = start_pending_approval(mesh, tag, catch=True)
    mesh.get_client_for("ana").reject(question)
    assert (wait_for_results(mesh, execution_id)[0]["caught"], count_requests_and_effects(mesh, tag)) == (
        "Rejected",
        (0, 0),
    )


def test_retries_keep_an_approval_and_a_second_effect_needs_its_own(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("not_applied"))
    execution_id = start_steps_flow(
        mesh, *[build_step("pay-approved", tag, approval=OFFICER_APPROVAL, repeatable=True)] * 2
    )
    mesh.get_client_for("ana").approve(first := mesh.wait_for_questions(execution_id)[0].id)
    (second,) = mesh.wait_for_questions(execution_id)
    assert (second.id != first, count_requests_and_effects(mesh, tag)) == (True, (2, 1))


def test_retrying_a_rejected_execution_reopens_the_approval(mesh, tag):
    execution_id, question = start_pending_approval(mesh, tag)
    mesh.client.reject(question, comment="Not yet.")
    assert "Not yet." in wait_for_failure(mesh, execution_id).message
    mesh.client.retry(execution_id)
    assert (mesh.wait_for_questions(execution_id)[0].id, count_requests_and_effects(mesh, tag)) == (question, (0, 0))
    mesh.get_client_for("ana").approve(question)
    wait_for_results(mesh, execution_id)
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_the_requester_cannot_approve_by_default(mesh, tag):
    execution_id, question = start_pending_approval(mesh, tag)
    with expect_api_error(403, "exclude_requester=False"):
        mesh.client.approve(question)
    assert (mesh.wait_for_questions(execution_id)[0].votes, count_requests_and_effects(mesh, tag)) == ((), (0, 0))


@pytest.mark.parametrize(
    ("graph_approval", "first_approver"),
    [(None, None), ({"roles": ["viewer"]}, "vic"), (OFFICER_APPROVAL | {"exclude_requester": False}, "root")],
)
def test_a_worker_rejects_an_effect_without_the_approval_that_its_contract_requires(
    mesh, tag, graph_approval, first_approver
):
    execution_id = start_steps_flow(mesh, build_step("pay-approved", tag, approval=graph_approval))
    if first_approver:
        mesh.get_client_for(first_approver).approve(mesh.wait_for_questions(execution_id)[0].id)
    (question,) = mesh.wait_for_questions(execution_id)
    assert (question.roles, question.votes, question.excludes_requester) == (("officer",), (), True)
    assert count_requests_and_effects(mesh, tag) == (0, 0)
    question_counts = [
        len(mesh.get_client_for(principal).questions(execution_id=execution_id).items) for principal in ("ana", "sam")
    ]
    assert question_counts == [1, 0]
    mesh.get_client_for("ana").approve(question.id)
    wait_for_results(mesh, execution_id)
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_an_unanswered_approval_expires(mesh, tag):
    execution_id = start_steps_flow(
        mesh, build_step("pay-approved", tag, approval=OFFICER_APPROVAL | {"expires": 0.3}, catch=True)
    )
    assert wait_for_results(mesh, execution_id)[0]["caught"] == "Expired"
    with expect_api_error(409, "expired"):
        mesh.get_client_for("ana").approve(mesh.fetch_calls(execution_id)[0].id)
    assert count_requests_and_effects(mesh, tag) == (0, 0)


def test_an_approval_that_expires_before_the_claim_is_not_used(mesh, tag):
    execution_id, question = start_pending_approval(mesh, tag)
    mesh.signal_replica(mesh.get_replica("pay-approved"), signal.SIGSTOP)
    try:
        mesh.get_client_for("ana").approve(question)
        expire_call(mesh, question)
    finally:
        mesh.resume_replicas()
    assert (wait_for_failure(mesh, execution_id).category, count_requests_and_effects(mesh, tag)) == ("expired", (0, 0))


def test_concurrent_answers_give_one_success_and_one_conflict(mesh, tag):
    approvals_by_tag = {
        f"{tag}/{number}": start_pending_approval(mesh, f"{tag}/{number}", catch=True) for number in range(6)
    }
    answers = mesh.get_client_for("ana").approve, mesh.get_client_for("bo").reject
    with ThreadPoolExecutor(2) as pool:
        for call_tag, (execution_id, question) in approvals_by_tag.items():
            statuses = [
                future.result() for future in [pool.submit(get_response_status, answer, question) for answer in answers]
            ]
            approved = statuses[0] == 200
            assert sorted(statuses) == [200, 409]
            assert (
                "serial" in wait_for_results(mesh, execution_id)[0],
                count_requests_and_effects(mesh, call_tag),
            ) == (
                approved,
                (approved, approved),
            )
            with expect_api_error(409, f"already answered by {'ana' if approved else 'bo'}"):
                mesh.get_client_for("ana").approve(question)


def test_an_answer_that_races_the_expiry_is_either_applied_or_rejected(mesh, tag):
    execution_ids = [
        start_steps_flow(mesh, build_step("ask", tag, value="int", expires="1h", catch=True)) for _ in range(10)
    ]
    statuses = []
    for margin, execution_id in enumerate(execution_ids):
        (question,) = mesh.wait_for_questions(execution_id)
        mesh.execute_sql(
            "update recibo.calls set due_at = now() + %s * interval '2 ms' where id = %s", margin**2, question.id
        )
        statuses.append(get_response_status(mesh.client.answer, question.id, 7))
    expected = {200: 7, 409: {"caught": "Expired", "category": "expired", "attempts": 0}}
    assert [wait_for_results(mesh, execution_id)[0] for execution_id in execution_ids] == [
        expected[status] for status in statuses
    ]


def test_a_question_validates_the_answer_type_and_the_role(mesh, tag):
    execution_id = start_steps_flow(mesh, build_step("ask", "How many?", value="int"))
    (question,) = mesh.wait_for_questions(execution_id)
    assert (question.payload, question.answer_schema) == ("How many?", {"type": "integer"})
    assert mesh.get_client_for("ana").questions(execution_id=execution_id).items == []
    with expect_api_error(404, "no question"):
        mesh.get_client_for("ana").answer(question.id, 3)
    with expect_api_error(422, "whole number"):
        mesh.get_client_for("olga").answer(question.id, "three")
    mesh.get_client_for("olga").answer(question.id, 3)
    assert wait_for_results(mesh, execution_id) == [3]


def test_a_cancel_closes_the_approval(mesh, tag):
    execution_id, question = start_pending_approval(mesh, tag)
    mesh.client.cancel(execution_id)
    with expect_api_error(409, "has ended"):
        mesh.get_client_for("ana").approve(question)
    assert mesh.client.questions(execution_id=execution_id).items == []
    assert (mesh.client.call(question).state, count_requests_and_effects(mesh, tag)) == ("cancelled", (0, 0))


def test_concurrent_executions_with_the_same_key_share_one_effect(mesh, tag):
    with ThreadPoolExecutor(8) as pool:
        execution_ids = list(pool.map(lambda _: start_steps_flow(mesh, build_step("pay", tag, key=tag)), range(8)))
    execution_ids.append(start_steps_flow(mesh, *[build_step("pay", tag, key=tag)] * 2, flow="concurrent-steps"))
    assert (
        len({result["serial"] for execution_id in execution_ids for result in wait_for_results(mesh, execution_id)})
        == 1
    )
    wait_for_results(mesh, start_steps_flow(mesh, build_step("pay", tag, key=tag)))
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_each_key_of_one_batch_of_the_ledger_gets_one_owner(mesh, tag):
    keys = [f"{tag}-{index}" for index in range(3)]
    mesh.get_replica("ledger").kill()
    execution_ids = [start_steps_flow(mesh, build_step("pay", key, key=key)) for key in keys * 3]
    wait_until(lambda: all(map(mesh.fetch_calls, execution_ids)))
    mesh.get_replica("ledger").start()

    serials = [result["serial"] for execution_id in execution_ids for result in wait_for_results(mesh, execution_id)]
    assert serials == serials[:3] * 3
    assert [count_requests_and_effects(mesh, key) for key in keys] == [(1, 1)] * 3


@pytest.mark.parametrize("owner_outcome", ["cancelled", "rejected"])
def test_a_key_transfers_to_a_waiter_when_its_owner_ends_unapplied(mesh, tag, owner_outcome):
    owner, question = start_pending_approval(mesh, tag, key=tag)
    waiters = [
        start_steps_flow(mesh, build_step("pay-approved", tag, approval=OFFICER_APPROVAL, key=tag)) for _ in range(2)
    ]
    for waiter in waiters:
        wait_for_matching_call(mesh, waiter, waits_for="key")
    mesh.client.cancel(owner) if owner_outcome == "cancelled" else mesh.client.reject(question)

    (waiter_question,) = wait_until(
        lambda: [item for waiter_id in waiters for item in mesh.client.questions(execution_id=waiter_id).items]
    )
    mesh.get_client_for("ana").approve(waiter_question.id)
    assert wait_for_results(mesh, waiters[0]) == wait_for_results(mesh, waiters[1])
    if owner_outcome == "rejected":
        wait_for_failure(mesh, owner)
        mesh.client.retry(owner)
        assert wait_for_results(mesh, owner) == wait_for_results(mesh, waiters[0])
    assert count_requests_and_effects(mesh, tag) == (1, 1)
    assert mesh.target.list_handler_requests(tag)[0].key == mesh.client.call(question).idempotency_key


def test_an_owner_that_is_cancelled_while_its_effect_runs_keeps_the_key(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    owner = start_steps_flow(mesh, build_step("pay", tag, key=tag))
    gate.wait_until_reached()
    wait_for_matching_call(mesh, waiter := start_steps_flow(mesh, build_step("pay", tag, key=tag)), waits_for="key")
    mesh.client.cancel(owner)
    gate.open()
    assert (wait_for_results(mesh, waiter)[0]["serial"], count_requests_and_effects(mesh, tag)) == (
        gate.blocked_request.serial,
        (1, 1),
    )


def test_an_owner_in_doubt_keeps_the_key_until_it_is_resolved(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail", execute_first=True))
    in_doubt_call = wait_for_matching_call(
        mesh, start_steps_flow(mesh, build_step("pay", tag, key=tag)), state="in_doubt"
    )
    wait_for_matching_call(mesh, waiter := start_steps_flow(mesh, build_step("pay", tag, key=tag)), waits_for="key")
    mesh.client.resolve(in_doubt_call.id, "applied", output={"tag": tag, "serial": 0})
    assert (wait_for_results(mesh, waiter)[0]["serial"], count_requests_and_effects(mesh, tag)) == (0, (1, 1))


def test_reusing_a_key_with_a_different_input_is_a_conflict(mesh, tag):
    wait_for_results(mesh, start_steps_flow(mesh, build_step("pay", tag, key=tag, value=10)))
    conflict = wait_for_results(mesh, start_steps_flow(mesh, build_step("pay", tag, key=tag, value=11, catch=True)))[0]
    assert (conflict["caught"], count_requests_and_effects(mesh, tag)) == ("KeyConflict", (1, 1))


@pytest.mark.parametrize("values", [("acct-1", "acct-2"), ("10.0.0.0/8", "10.0.0.0/24")])
def test_key_conflicts_are_detected_for_input_types_with_a_custom_serialiser(mesh, tag, values):
    first, second = ({"tag": tag, "value": value} for value in values)
    execution_id = start_steps_flow(mesh, first, second, first, flow="transfers")
    assert (wait_for_results(mesh, execution_id), count_requests_and_effects(mesh, tag)) == (
        [values[0], "key_conflict", values[0]],
        (1, 1),
    )


def test_keys_with_separators_and_wildcards_never_collide(mesh, tag):
    keys = [tag + suffix for suffix in ("", ".", ".*", ".>", ":", " ", "\n", "\0", "%", "é", "e\u0301", "x" * 5000)]
    wait_for_results(
        mesh, start_steps_flow(mesh, *[build_step("pay", tag, key=key) for key in keys], flow="concurrent-steps")
    )
    assert (
        len({request.key for request in mesh.target.applied[tag]})
        == len(keys)
        == count_requests_and_effects(mesh, tag)[0]
    )

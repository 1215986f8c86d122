import pytest

from tests.e2e.workflows.support import build_step, list_applied_values, start_execution
from tests.support.effects.helpers import expect_api_error, wait_for_failure, wait_for_results
from tests.support.waiting import wait_until


def start_approval(mesh, tag, value=500, principal="root", **options):
    execution_id = start_execution(mesh, build_step("pay-ruled", tag, value=value, **options), principal=principal)
    return execution_id, mesh.wait_for_questions(execution_id)[0].id


def approve_as(mesh, question_id, *principals, **options):
    for principal in principals:
        mesh.get_client_for(principal).approve(question_id, **options)


def test_an_approval_requires_two_distinct_approvers_and_excludes_the_requester(mesh, tag):
    execution_id, question_id = start_approval(mesh, tag, principal="cy")
    with expect_api_error(403, "cy started this execution"):
        approve_as(mesh, question_id, "cy")
    approve_as(mesh, question_id, "ana")
    with expect_api_error(409, "ana has already approved"):
        approve_as(mesh, question_id, "ana")
    (open_question,) = mesh.wait_for_questions(execution_id)
    assert (open_question.needed, [vote.by for vote in open_question.votes], list_applied_values(mesh, tag)) == (
        2,
        ["ana"],
        [],
    )
    approve_as(mesh, question_id, "bo")
    assert (wait_for_results(mesh, execution_id), list_applied_values(mesh, tag)) == ([[500, 500]], [500])


def test_one_rejection_fails_the_call_and_a_retry_clears_the_votes(mesh, tag):
    execution_id, question_id = start_approval(mesh, tag)
    approve_as(mesh, question_id, "ana")
    mesh.get_client_for("bo").reject(question_id)
    assert wait_for_failure(mesh, execution_id).category == "rejected"
    mesh.client.retry(execution_id)
    assert mesh.wait_for_questions(execution_id)[0].votes == ()


@pytest.mark.parametrize(
    ("value", "is_exempt"), [(99, True), ("99.99", True), (100, False), (-500, False), ("NaN", False)]
)
def test_only_an_amount_below_the_threshold_is_exempt_from_approval(mesh, tag, value, is_exempt):
    execution_id = start_execution(mesh, build_step("pay-ruled", tag, value=value))
    mesh.wait_for_status(execution_id, "completed" if is_exempt else "waiting")
    assert list_applied_values(mesh, tag) == [value] * is_exempt


def test_an_edit_clears_the_votes_and_applies_to_the_target_the_graph_and_calls_with_the_same_key(mesh, tag):
    execution_id, question_id = start_approval(mesh, tag, key=tag)
    approve_as(mesh, question_id, "ana")
    with expect_api_error(403, "'tag' can't be edited"):
        approve_as(mesh, question_id, "bo", edits={"tag": "other"})
    approve_as(mesh, question_id, "bo", edits={"value": 50})
    (open_question,) = mesh.wait_for_questions(execution_id)
    assert (open_question.payload["value"], open_question.revision, [vote.by for vote in open_question.votes]) == (
        50,
        1,
        ["bo"],
    )
    with expect_api_error(409, "revision 1, not 0"):
        approve_as(mesh, question_id, "ana")
    approve_as(mesh, question_id, "ana", revision=1)
    assert (wait_for_results(mesh, execution_id), list_applied_values(mesh, tag)) == ([[50, 50]], [50])
    assert mesh.client.call(question_id).requested_input["value"] == 500
    assert wait_for_results(mesh, start_execution(mesh, build_step("pay-ruled", tag, value=500, key=tag))) == [[50, 50]]


def test_an_edit_is_validated_against_the_input_type(mesh, tag):
    _, question_id = start_approval(mesh, tag, rule={"editable": ["tag"]})
    with expect_api_error(422, "tag"):
        approve_as(mesh, question_id, "ana", edits={"tag": 7})


def test_escalation_adds_roles_and_keeps_the_expiry(mesh, tag):
    execution_id, question_id = start_approval(mesh, tag)
    original_question = mesh.wait_for_questions(execution_id)[0]
    assert (original_question.expires_at - original_question.opened_at).total_seconds() == pytest.approx(7200)
    with expect_api_error(403):
        approve_as(mesh, question_id, "olga")
    mesh.execute_sql(
        "update recibo.calls set due_at = due_at - interval '1h', version = version + 1 where id = %s", question_id
    )
    wait_until(lambda: "question.escalated" in mesh.fetch_event_types(execution_id))
    assert (
        original_question.expires_at - mesh.wait_for_questions(execution_id)[0].expires_at
    ).total_seconds() == pytest.approx(3600)
    approve_as(mesh, question_id, "olga", "ana")
    assert wait_for_results(mesh, execution_id) == [[500, 500]]


@pytest.mark.parametrize(
    ("rule", "voters", "missing_voters"),
    [
        ({"count": 1}, ["ana"], ["bo"]),
        ({"threshold": ["value", 1000]}, [], ["ana", "bo"]),
        ({"exclude_requester": False}, ["ana", "cy"], ["bo"]),
        ({"roles": ["officer", "operator"]}, ["ana", "olga"], ["bo"]),
    ],
)
def test_a_stricter_worker_policy_reopens_the_approval_for_the_missing_votes(mesh, tag, rule, voters, missing_voters):
    execution_id = start_execution(mesh, build_step("pay-ruled", tag, value=500, rule=rule), principal="cy")
    for principal in voters:
        approve_as(mesh, mesh.wait_for_questions(execution_id)[0].id, principal)
    (question,) = mesh.wait_for_questions(execution_id)
    assert (question.needed - len(question.votes), list_applied_values(mesh, tag)) == (len(missing_voters), [])
    assert mesh.get_client_for("bo").questions(execution_id=execution_id).items == [question]
    approve_as(mesh, question.id, *missing_voters)
    wait_for_results(mesh, execution_id)
    assert list_applied_values(mesh, tag) == [500]
    assert {vote.by for vote in mesh.client.call(question.id).votes} == {*voters, *missing_voters}


def test_an_edit_that_the_worker_forbids_is_reverted(mesh, tag):
    execution_id, question_id = start_approval(mesh, tag, rule={"editable": ["tag"]})
    approve_as(mesh, question_id, "ana", edits={"tag": "other"})
    approve_as(mesh, question_id, "bo", revision=1)
    (reopened,) = mesh.wait_for_questions(execution_id)
    assert (reopened.payload["tag"], reopened.revision, reopened.editable, reopened.votes) == (tag, 2, (), ())
    approve_as(mesh, question_id, "ana", "bo", revision=2)
    wait_for_results(mesh, execution_id)
    assert (list_applied_values(mesh, tag), list_applied_values(mesh, "other")) == ([500], [])


def test_an_integration_acts_on_behalf_of_a_principal_within_its_own_roles(mesh, tag):
    execution_id = start_execution(mesh, build_step("pay-ruled", tag, value=500), principal="bot", on_behalf_of="zoe")
    question_id = mesh.wait_for_questions(execution_id)[0].id
    cases = (("ana", "yan", 403, "integration"), ("dim", "ana", 404, "no question"), ("bot", "zoe", 403, "started"))
    for caller, principal, status, expected_message in cases:
        with expect_api_error(status, expected_message):
            approve_as(mesh, question_id, caller, on_behalf_of=principal)
    approve_as(mesh, question_id, "bot", on_behalf_of="ana")
    with expect_api_error(409, "already"):
        approve_as(mesh, question_id, "ana")
    approve_as(mesh, question_id, "bot", on_behalf_of="yan")
    assert wait_for_results(mesh, execution_id) == [[500, 500]]
    assert [(vote.by, vote.via) for vote in mesh.client.call(question_id).votes] == [("ana", "bot"), ("yan", "bot")]

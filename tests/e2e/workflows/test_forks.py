from tests.e2e.workflows.support import (
    build_step,
    find_tables_containing,
    list_applied_values,
    start_execution,
    wait_until_undone,
)
from tests.support.effects.helpers import expect_api_error, wait_for_failure, wait_for_matching_call, wait_for_results
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until


def fork_execution(mesh, execution_id, step_index, **options):
    checkpoint = next(item for item in mesh.client.checkpoints(execution_id).items if item.step == step_index)
    assert checkpoint.next == ("node",)
    return mesh.client.fork(execution_id, checkpoint.id, **options).execution_id


def test_a_fork_reruns_specialists_and_reuses_the_results_of_effects_and_children(mesh, tag):
    paying_child = build_step("child", steps=[build_step("pay", f"{tag}-child")])
    source_id = start_execution(
        mesh,
        build_step("pay", tag),
        build_step("work", f"{tag}-work"),
        build_step("pay", tag),
        paying_child,
        labels={"a": tag},
    )
    source_results = wait_for_results(mesh, source_id)
    first_fork_id = fork_execution(mesh, source_id, 1, key=tag)
    for fork_results in (
        wait_for_results(mesh, first_fork_id),
        wait_for_results(mesh, fork_execution(mesh, first_fork_id, 2)),
    ):
        assert fork_results[1] != source_results[1] and [fork_results[0], *fork_results[2:]] == [
            source_results[0],
            *source_results[2:],
        ]
    assert fork_execution(mesh, source_id, 1, key=tag) == first_fork_id
    assert (len(list_applied_values(mesh, tag)), len(list_applied_values(mesh, f"{tag}-child"))) == (2, 1)
    first_fork = mesh.client.execution(first_fork_id)
    assert (first_fork.forked_from, first_fork.labels, wait_for_results(mesh, source_id)) == (
        source_id,
        {"a": tag},
        source_results,
    )
    wait_for_results(mesh, fork_execution(mesh, source_id, 2, repeat_effects=True))
    assert (len(list_applied_values(mesh, tag)), len(list_applied_values(mesh, f"{tag}-child"))) == (3, 2)


def test_a_fork_whose_effect_has_a_different_input_needs_attention_until_released(mesh, tag):
    wait_for_results(mesh, source_id := start_execution(mesh, build_step("pay-what-work-says", tag)))
    fork_id = fork_execution(mesh, source_id, 0)
    assert mesh.wait_for_status(fork_id, "needs_attention").attention.reason == "forked"
    mesh.client.retry(fork_id)
    assert mesh.wait_for_status(fork_id, "needs_attention") and len(list_applied_values(mesh, tag)) == 1
    mesh.client.retry(fork_id, release=True)
    assert wait_for_results(mesh, fork_id) and len(set(list_applied_values(mesh, tag))) == 2


def test_an_effect_applied_by_one_fork_is_not_repeated_by_another_fork_or_a_retry(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-work", build_scripted_response("give_up"))
    wait_for_failure(
        mesh,
        source_id := start_execution(
            mesh, build_step("work", f"{tag}-work"), build_step("pay", tag), build_step("wait")
        ),
    )
    first_fork_id = fork_execution(mesh, source_id, 0)
    wait_for_matching_call(mesh, first_fork_id, kind="signal")
    with expect_api_error(409, f"{first_fork_id} may still apply effects"):
        fork_execution(mesh, source_id, 0)
    with expect_api_error(409, "was forked"):
        mesh.client.retry(source_id)
    mesh.client.cancel(first_fork_id)
    wait_for_matching_call(mesh, fork_execution(mesh, source_id, 0), kind="signal")
    assert len(list_applied_values(mesh, tag)) == 1


def test_a_fork_that_would_rely_on_an_undone_effect_is_rejected(mesh, tag):
    wait_until_undone(mesh, source_id := start_execution(mesh, build_step("pay", tag, undo=True), build_step("raise")))
    with expect_api_error(409, "has been undone"):
        fork_execution(mesh, source_id, 1, repeat_effects=True)
    with expect_api_error(409, "applied and undone"):
        fork_execution(mesh, source_id, 0)
    with expect_api_error(404, "no checkpoint"):
        mesh.client.fork(source_id, "none")


def test_an_effect_precedes_a_fork_only_if_an_ancestor_checkpoint_applied_it(mesh, tag):
    source_id = start_execution(mesh, build_step("pay-if-told", tag), build_step("pay-if-told", tag))
    for should_pay in (True, False):
        mesh.client.signal(source_id, "go", should_pay)
    payment_serial = wait_for_results(mesh, source_id)[0]
    first_fork_id = fork_execution(mesh, source_id, 0)
    for _ in range(2):
        mesh.client.signal(first_fork_id, "go", False)
    assert wait_for_results(mesh, first_fork_id) == [None, None]
    mesh.client.signal(second_fork_id := fork_execution(mesh, first_fork_id, 1), "go", True)
    assert (wait_for_results(mesh, second_fork_id), len(list_applied_values(mesh, tag))) == ([None, payment_serial], 1)


def test_the_source_executions_requester_cannot_approve_in_a_fork(mesh, tag):
    source_id = start_execution(mesh, build_step("pay-ruled", tag, value=500), principal="cy")
    mesh.get_client_for("ana").reject(mesh.wait_for_questions(source_id)[0].id)
    wait_for_failure(mesh, source_id)
    with expect_api_error(403, "cy started"):
        mesh.get_client_for("cy").approve(mesh.wait_for_questions(fork_execution(mesh, source_id, 0))[0].id)


def test_the_principal_who_forks_with_repeat_effects_cannot_approve_them(mesh, tag):
    source_id = start_execution(mesh, build_step("pay-ruled", tag, value=500), principal="cy")
    mesh.get_client_for("ana").reject(mesh.wait_for_questions(source_id)[0].id)
    wait_for_failure(mesh, source_id)
    (question,) = mesh.wait_for_questions(fork_execution(mesh, source_id, 0, repeat_effects=True))
    for principal in ("root", "cy"):
        with expect_api_error(403, f"{principal} started"):
            mesh.get_client_for(principal).approve(question.id)


def test_an_effect_that_a_restore_may_have_erased_from_one_fork_is_in_doubt_in_the_next(mesh, tag):
    mesh.client.signal(source_id := start_execution(mesh, build_step("pay-if-told", tag)), "go", False)
    wait_for_results(mesh, source_id)
    wait_for_matching_call(mesh, first_fork_id := fork_execution(mesh, source_id, 0), kind="signal")
    mesh.execute_sql(
        "update recibo.executions set restores = array[date_part('epoch', now())] where id = %s", first_fork_id
    )
    mesh.client.cancel(first_fork_id)
    mesh.client.signal(second_fork_id := fork_execution(mesh, source_id, 0), "go", True)
    assert (
        mesh.wait_for_status(second_fork_id, "needs_attention").attention.reason,
        list_applied_values(mesh, tag),
    ) == ("in_doubt", [])


def test_the_effects_of_a_fork_that_was_erased_are_not_repeated_by_the_next(mesh, tag):
    source_id = start_execution(mesh, build_step("pay-if-told", tag), labels={"customer": tag}, conversation_id=tag)
    mesh.client.signal(source_id, "go", False)
    wait_for_results(mesh, source_id)
    mesh.client.signal(first_fork_id := fork_execution(mesh, source_id, 0), "go", True)
    wait_for_results(mesh, first_fork_id)
    start_execution(mesh, conversation_id=tag, delay="1d")
    assert [item.execution_id for item in mesh.client.erase({"customer": tag}) if not item.refused] == [first_fork_id]
    with expect_api_error(409, f"{first_fork_id}.* no longer stored"):
        fork_execution(mesh, source_id, 0)


def test_erasure_follows_the_forks_and_children_of_a_conversations_other_turns(mesh, tag):
    secret, customer_labels = f"secret{tag}", {"customer": tag}
    echo_step = build_step("echo", value=secret)
    wait_for_results(mesh, start_execution(mesh, echo_step, labels=customer_labels, conversation_id=tag))
    later_id = start_execution(
        mesh, echo_step, build_step("child", steps=[echo_step]), build_step("wait"), conversation_id=tag
    )
    mesh.client.signal(later_id, "go")
    wait_for_results(mesh, later_id)
    fork_id = mesh.client.fork(
        later_id, mesh.client.checkpoints(later_id).items[-2].id, repeat_effects=True
    ).execution_id
    assert fork_id in next(item.refused for item in mesh.client.erase(customer_labels) if item.execution_id == later_id)
    mesh.client.cancel(fork_id)
    wait_until(lambda: not any(item.refused for item in mesh.client.erase(customer_labels)))
    assert find_tables_containing(mesh, secret) == set()

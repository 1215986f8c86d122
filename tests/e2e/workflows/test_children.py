from tests.e2e.workflows.support import (
    build_step,
    list_applied_values,
    start_execution,
    wait_for_children,
    wait_until_undone,
)
from tests.support.effects.helpers import expect_api_error, wait_for_failure, wait_for_matching_call, wait_for_results
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until


def build_child_step(*steps, **options):
    return build_step("child", steps=steps, **options)


def test_children_inherit_the_parents_attributes_and_return_their_outputs_in_call_order(mesh, tag):
    child_steps = [build_child_step(build_step("echo", value=index), labels={"n": str(index)}) for index in range(20)]
    parent_id = start_execution(
        mesh, build_step("together", steps=child_steps), principal="olga", labels={"customer": tag}, priority=7
    )
    assert wait_for_results(mesh, parent_id) == [[[index] for index in range(20)]]
    (child,) = mesh.client.executions(labels={"customer": tag, "n": "3"}).items
    assert (child.parent_id, child.priority, child.requested_by) == (parent_id, 7, "olga")
    assert child.trace_id == mesh.client.execution(parent_id).trace_id


def test_cancellation_propagates_to_grandchildren_and_undoes_their_effects(mesh, tag):
    parent_id = start_execution(
        mesh, build_child_step(build_child_step(build_step("pay", tag, undo=True), build_step("wait")))
    )
    (grandchild_id,) = wait_for_children(mesh, wait_for_children(mesh, parent_id)[0])
    wait_for_matching_call(mesh, grandchild_id, kind="signal")
    mesh.client.cancel(parent_id)
    wait_for_matching_call(mesh, parent_id, state="failed")
    assert (mesh.client.execution(grandchild_id).status, len(list_applied_values(mesh, f"{tag}-undo"))) == (
        "cancelled",
        1,
    )


def test_a_retry_of_the_parent_resumes_its_children_and_repeats_no_effect(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-fails", build_scripted_response("give_up"))
    mesh.target.enqueue_responses(f"{tag}-slow", gate := Gate())
    child_steps = [
        build_child_step(build_step("pay", tag), build_step("work", f"{tag}-fails")),
        build_child_step(build_step("work", f"{tag}-slow")),
    ]
    parent_id = start_execution(mesh, build_step("together", steps=child_steps))
    assert wait_for_failure(mesh, parent_id).category == "handler_error"
    (failed_child,) = mesh.client.executions(parent_id=parent_id, status="failed").items
    with expect_api_error(409, f"recibo retry {parent_id}"):
        mesh.client.retry(failed_child.execution_id)
    mesh.client.retry(parent_id)
    gate.open()
    assert mesh.wait_for_output(parent_id) and wait_for_children(mesh, parent_id, 2)
    assert (len(list_applied_values(mesh, tag)), len(mesh.target.list_handler_requests(f"{tag}-slow"))) == (1, 1)


def test_the_parent_receives_a_childs_failure_only_after_the_childs_undo(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-undo", gate := Gate())
    parent_id = start_execution(
        mesh, build_child_step(build_step("pay", tag, undo=True), build_step("raise"), catch=True)
    )
    gate.wait_until_reached()
    assert mesh.fetch_calls(parent_id)[0].state == "running"
    gate.open()
    assert wait_for_results(mesh, parent_id) == ["graph_error"]


def test_a_replayed_node_that_requests_a_different_child_diverges_and_starts_no_second_child(mesh, tag):
    parent_id = start_execution(
        mesh,
        build_step("together", steps=[build_step("random-child", steps=[build_step("pay", tag)]), build_step("wait")]),
    )
    mesh.wait_until_parked(parent_id)
    mesh.client.signal(parent_id, "go")
    assert mesh.wait_for_status(parent_id, "needs_attention").attention.reason == "diverged"
    assert len(list_applied_values(mesh, tag)) == 1


def test_a_recursive_flow_fails_at_the_depth_limit(mesh):
    assert wait_for_failure(mesh, mesh.start_flow("endless")).category == "limit"


def test_cancellation_propagates_to_the_children_of_a_failed_child(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-fails", gate := Gate(build_scripted_response("give_up")))
    parallel_step = build_step(
        "together", steps=[build_child_step(build_step("wait")), build_step("work", f"{tag}-fails")]
    )
    root_id = start_execution(mesh, build_step("pay", tag, undo=True), build_child_step(parallel_step))
    (middle_id,) = wait_for_children(mesh, root_id)
    (waiting_id,) = wait_for_children(mesh, middle_id)
    gate.open()
    wait_for_failure(mesh, middle_id)
    mesh.client.cancel(root_id)
    mesh.wait_for_status(waiting_id, "cancelled")
    wait_until_undone(mesh, root_id)


def test_a_child_is_not_retried_once_its_parent_is_cancelled(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-slow", slow_gate := Gate())
    mesh.target.enqueue_responses(f"{tag}-fails", failure_gate := Gate(build_scripted_response("give_up")))
    parallel_step = build_step("together", steps=[build_step("pay", f"{tag}-slow"), build_step("work", f"{tag}-fails")])
    parent_id = start_execution(mesh, build_child_step(parallel_step, build_step("pay", tag)))
    slow_gate.wait_until_reached()
    failure_gate.open()
    wait_for_failure(mesh, failed_child_id := wait_for_children(mesh, parent_id)[0])
    mesh.client.cancel(parent_id)
    with expect_api_error(409, "has ended permanently"):
        mesh.client.retry(failed_child_id)
    slow_gate.open()
    wait_for_matching_call(mesh, parent_id, state="failed")
    assert list_applied_values(mesh, tag) == []


def test_a_failure_with_nothing_to_undo_keeps_the_children_running_for_a_retry(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate(build_scripted_response("not_applied", retry=False)))
    parent_id = start_execution(
        mesh, build_step("together", steps=[build_child_step(build_step("wait")), build_step("pay", tag, undo=True)])
    )
    (waiting_id,) = wait_for_children(mesh, parent_id)
    gate.open()
    wait_for_failure(mesh, parent_id)
    wait_until(
        lambda: not mesh.execute_sql("select needs_finalization from recibo.executions where id = %s", parent_id)[0][0]
    )
    mesh.client.retry(parent_id)
    mesh.client.signal(waiting_id, "go", 1)
    assert wait_for_results(mesh, parent_id)[0][0] == [1]


def test_one_retry_of_the_parent_retries_all_of_its_failed_children(mesh, tag):
    mesh.target.enqueue_responses(tag, *[build_scripted_response("give_up")] * 3)
    parent_id = start_execution(
        mesh,
        build_step("together", steps=[build_child_step(build_step("work", tag, value=index)) for index in range(3)]),
    )
    wait_for_failure(mesh, parent_id)
    wait_until(lambda: [call.state for call in mesh.fetch_calls(parent_id)] == ["failed"] * 3)
    mesh.client.retry(parent_id)
    assert len(wait_for_results(mesh, parent_id)[0]) == 3

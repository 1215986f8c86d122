from tests.e2e.workflows.support import build_step, list_applied_values, start_execution, wait_until_undone
from tests.support.effects.helpers import expect_api_error, wait_for_failure, wait_for_matching_call
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until


def build_undoable_payment(tag, **options):
    return build_step("pay", tag, undo=True, **options)


def list_applied_serials(mesh, tag):
    return [request.serial for request in mesh.target.applied[tag]]


def test_a_failure_undoes_each_effect_once_in_reverse_order_and_cannot_be_retried(mesh, tag):
    execution_id = start_execution(
        mesh,
        *(build_undoable_payment(tag, value=index) for index in range(3)),
        build_step("pay", f"{tag}-kept"),
        build_step("raise"),
    )
    wait_until_undone(mesh, execution_id)
    assert (
        len(list_applied_serials(mesh, tag)) == 3
        and list_applied_values(mesh, f"{tag}-undo") == list_applied_serials(mesh, tag)[::-1]
    )
    assert list_applied_values(mesh, f"{tag}-kept-undo") == []
    with expect_api_error(409, "has undone effects"):
        mesh.client.retry(execution_id)


def test_nothing_is_undone_after_a_success_or_for_an_effect_that_was_not_applied(mesh, tag):
    mesh.wait_for_output(completed_id := start_execution(mesh, build_undoable_payment(tag)))
    mesh.target.enqueue_responses(tag, build_scripted_response("not_applied", retry=False))
    failed_id = start_execution(mesh, build_undoable_payment(tag))
    assert wait_for_failure(mesh, failed_id).category == "not_applied"
    mesh.client.retry(failed_id)
    assert mesh.wait_for_output(failed_id)
    assert (list_applied_values(mesh, f"{tag}-undo"), mesh.client.execution(completed_id).undo) == ([], None)


def test_an_effect_applied_after_cancellation_is_undone_first(mesh, tag):
    mesh.target.enqueue_responses(
        tag, lambda request: {"do": "return", "result": request.execute_action()}, gate := Gate()
    )
    execution_id = start_execution(mesh, build_undoable_payment(tag, value=1), build_undoable_payment(tag, value=2))
    gate.wait_until_reached()
    assert mesh.client.cancel(execution_id).undo == "running"
    assert list_applied_values(mesh, f"{tag}-undo") == []
    gate.open()
    wait_until_undone(mesh, execution_id)
    assert (
        len(list_applied_serials(mesh, tag)) == 2
        and list_applied_values(mesh, f"{tag}-undo") == list_applied_serials(mesh, tag)[::-1]
    )


def test_the_undo_waits_until_an_effect_in_doubt_is_settled(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-b", build_scripted_response("fail", execute_first=True))
    execution_id = start_execution(mesh, build_undoable_payment(tag), build_undoable_payment(f"{tag}-b"))
    in_doubt_call = wait_for_matching_call(mesh, execution_id, state="in_doubt")
    mesh.client.cancel(execution_id)
    assert [call.undoes for call in mesh.fetch_calls(execution_id)] == [None, None]
    mesh.client.resolve(in_doubt_call.id, "applied", output={"tag": "by hand", "serial": -1})
    wait_until_undone(mesh, execution_id)
    assert (list_applied_values(mesh, f"{tag}-b-undo"), list_applied_values(mesh, f"{tag}-undo")) == (
        [-1],
        list_applied_serials(mesh, tag),
    )


def test_a_failed_undo_blocks_the_undos_of_earlier_effects_until_it_is_resolved(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}-b-undo", *[build_scripted_response("not_applied", retry=False)] * 2)
    execution_id = start_execution(
        mesh, build_undoable_payment(tag), build_undoable_payment(f"{tag}-b"), build_step("raise")
    )
    failed_undo = wait_for_matching_call(mesh, execution_id, state="failed")
    assert mesh.client.execution(execution_id).attention.reason == "undo_failed"
    mesh.client.resolve(failed_undo.id, "not_applied")
    wait_until(
        lambda: len(mesh.target.list_handler_requests(f"{tag}-b-undo")) == 2 and mesh.client.call(failed_undo.id).alert
    )
    assert list_applied_values(mesh, f"{tag}-undo") == []
    mesh.client.resolve(failed_undo.id, "applied")
    wait_until_undone(mesh, execution_id)
    assert (len(list_applied_values(mesh, f"{tag}-undo")), mesh.client.execution(execution_id).attention) == (1, None)
    assert mesh.client.call(failed_undo.id).settled_by


def test_a_keyed_effect_is_not_reused_while_it_can_still_be_undone(mesh, tag):
    def start_key_owner_and_waiter(key):
        owner_id = start_execution(
            mesh,
            build_undoable_payment(key, key=key),
            build_step("child", steps=[build_undoable_payment(key, key=key)]),
            build_step("wait"),
        )
        wait_for_matching_call(mesh, owner_id, kind="signal")
        waiter_id = start_execution(mesh, build_undoable_payment(key, key=key, catch=True), build_step("raise"))
        call = wait_for_matching_call(mesh, waiter_id, waits_for="key")
        wait_until(lambda: mesh.execute_sql("select due_at is null from recibo.calls where id = %s", call.id)[0][0])
        assert mesh.client.call(call.id).state == "pending"
        return owner_id, waiter_id

    owner_id, waiter_id = start_key_owner_and_waiter(retained_key := f"{tag}-kept")
    mesh.client.signal(owner_id, "go")
    wait_for_failure(mesh, waiter_id)
    wait_until(lambda: mesh.client.execution(waiter_id).undo is None)
    assert (mesh.fetch_calls(waiter_id)[0].state, list_applied_values(mesh, f"{retained_key}-undo")) == (
        "completed",
        [],
    )
    owner_id, waiter_id = start_key_owner_and_waiter(tag)
    mesh.client.cancel(owner_id)
    wait_until_undone(mesh, owner_id)
    assert wait_for_matching_call(mesh, waiter_id, state="failed").error.category == "key_conflict"
    assert len(list_applied_values(mesh, tag)) == len(list_applied_values(mesh, f"{tag}-undo")) == 1

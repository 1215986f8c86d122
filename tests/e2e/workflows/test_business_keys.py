"""Business keys and resolutions on real processes. The fake external service counts the applied effects."""

import re

from tests.e2e.workflows.support import build_step, list_applied_values, start_execution, wait_until_undone
from tests.support.dev_server.helpers import run_recibo
from tests.support.effects.helpers import expect_api_error, wait_for_failure, wait_for_matching_call, wait_for_results
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until


def build_undoable_payment(key):
    return build_step("pay", key, key=key, undo=True)


def run_cli(mesh, *arguments):
    env = mesh.env | {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-olga", "COLUMNS": "200"}
    return run_recibo(*arguments, cwd=mesh.workspace_directory, env=env, cold_start=False)


def test_equal_decimals_under_one_key_are_applied_once(mesh, tag):
    ((serial, is_reused),) = wait_for_results(
        mesh, start_execution(mesh, build_step("pay-decimal", tag, key=tag, value="50.00"))
    )
    assert not is_reused
    assert wait_for_results(mesh, start_execution(mesh, build_step("pay-decimal", tag, key=tag, value="5E+1"))) == [
        [serial, True]
    ]
    assert (
        wait_for_failure(mesh, start_execution(mesh, build_step("pay-decimal", tag, key=tag, value="50.01"))).category
        == "key_conflict"
    )
    assert list_applied_values(mesh, tag) == ["50.00"]


def test_a_fork_reuses_an_effect_whose_decimal_is_equal(mesh, tag):
    source_id = start_execution(mesh, build_step("pay-told-decimal", tag))
    mesh.client.signal(source_id, "go", "50.00")
    expected = wait_for_results(mesh, source_id)
    checkpoint = next(item for item in mesh.client.checkpoints(source_id).items if item.step == 0)
    fork_id = mesh.client.fork(source_id, checkpoint.id).execution_id
    mesh.client.signal(fork_id, "go", "50.0")
    assert (wait_for_results(mesh, fork_id), list_applied_values(mesh, tag)) == (expected, ["50.00"])


def test_a_repeated_not_applied_resolution_does_not_send_the_effect_again(mesh, tag):
    mesh.target.enqueue_responses(
        tag, build_scripted_response("fail"), build_scripted_response("fail", execute_first=True)
    )
    execution_id = start_execution(mesh, build_step("pay", tag))
    call_id = wait_for_matching_call(mesh, execution_id, state="in_doubt").id
    mesh.client.resolve(call_id, "not_applied")
    wait_for_matching_call(mesh, execution_id, state="in_doubt", attempts=2)
    with expect_api_error(409, "--attempts 2"):
        mesh.client.resolve(call_id, "not_applied")
    assert "attempt count of 2, not 1" in run_cli(mesh, "resolve", call_id, "not_applied", "--attempts", "1").stderr
    mesh.client.resolve(call_id, "applied", output={"tag": tag, "serial": 0})
    assert (
        wait_for_results(mesh, execution_id),
        len(mesh.target.list_handler_requests(tag)),
        len(list_applied_values(mesh, tag)),
    ) == ([0], 2, 1)


def test_a_key_cycle_is_shown_and_its_keys_are_applied_again_after_their_release(mesh, tag):
    keys = [f"{tag}-a", f"{tag}-b"]
    execution_ids = [
        start_execution(mesh, build_undoable_payment(first_key), build_step("wait"), build_undoable_payment(key))
        for first_key, key in (keys, keys[::-1])
    ]
    owner_call_ids = [
        wait_for_matching_call(mesh, execution_id, state="completed").id for execution_id in execution_ids
    ]
    for execution_id in execution_ids:
        mesh.client.signal(execution_id, "go")

    def list_deadlocked_ids():
        items = mesh.client.executions(status="needs_attention").items
        return {item.execution_id for item in items if item.attention.reason == "key_cycle"}

    wait_until(lambda: list_deadlocked_ids() == set(execution_ids))
    assert f"waits for the result of call {owner_call_ids[1]}" in run_cli(mesh, "show", execution_ids[0]).stdout
    with expect_api_error(409, "was not undone"):
        mesh.client.release_key(owner_call_ids[0])
    mesh.client.cancel(execution_ids[0])
    for execution_id in execution_ids:
        wait_until_undone(mesh, execution_id)
    assert list_deadlocked_ids() == set()

    with expect_api_error(403, "operator"):
        mesh.get_client_for("ana").release_key(owner_call_ids[0])
    assert f"recibo release-key {owner_call_ids[0]}" in run_cli(mesh, "show", execution_ids[0]).stdout
    conflicting_call = wait_for_matching_call(mesh, execution_ids[1], state="failed")
    assert f"recibo release-key {owner_call_ids[1]}" in conflicting_call.error.message
    release_output = run_cli(mesh, "release-key", conflicting_call.id).stdout
    assert re.findall(r"recibo (\S+) (\S+)", release_output) == [("release-key", owner_call_ids[1])]
    assert "start a new execution" in release_output
    mesh.client.release_key(owner_call_ids[1])
    assert [mesh.client.call(call_id).key_released_by for call_id in owner_call_ids] == ["olga", "root"]
    for _ in range(2):
        wait_for_results(mesh, start_execution(mesh, *map(build_undoable_payment, keys)))
    for key in keys:
        first, second = mesh.target.applied[key]
        assert first.key != second.key and len(list_applied_values(mesh, f"{key}-undo")) == 1


def test_a_key_can_be_released_and_keeps_its_generation_after_its_owners_are_erased(mesh, tag):
    def erase_executions():
        wait_until(lambda: not any(item.refused for item in mesh.client.erase({"owner": tag})))

    labels = {"owner": tag}
    wait_until_undone(mesh, start_execution(mesh, build_undoable_payment(tag), build_step("raise"), labels=labels))
    erase_executions()
    conflicting_id = start_execution(mesh, build_step("pay", tag, key=tag), labels=labels)
    assert wait_for_failure(mesh, conflicting_id).category == "key_conflict"
    mesh.client.release_key(mesh.fetch_calls(conflicting_id)[0].id)
    mesh.target.enqueue_responses(tag, build_scripted_response("not_applied", retry=False))
    assert (
        wait_for_failure(mesh, start_execution(mesh, build_step("pay", tag, key=tag), labels=labels)).category
        == "not_applied"
    )
    erase_executions()
    wait_for_results(mesh, start_execution(mesh, build_step("pay", tag, key=tag)))
    first, second = mesh.target.applied[tag]
    assert first.key != second.key


def test_release_key_lists_the_other_keys_and_suggests_a_retry_only_for_the_latest_turn(mesh, tag):
    steps = [build_undoable_payment(f"{tag}-{name}") for name in "ab"]
    wait_until_undone(mesh, owner_id := start_execution(mesh, *steps, build_step("raise")))
    conflicting_ids = []
    for step in steps:
        conflicting_ids.append(start_execution(mesh, step, conversation_id=tag))
        assert wait_for_failure(mesh, conflicting_ids[-1]).category == "key_conflict"
    outputs = [
        run_cli(mesh, "release-key", mesh.fetch_calls(execution_id)[0].id).stdout for execution_id in conflicting_ids
    ]
    assert [re.findall(r"recibo (\S+) (\S+)", output) for output in outputs] == [
        [("release-key", mesh.fetch_calls(owner_id)[1].id)],
        [("retry", conflicting_ids[1])],
    ]
    run_cli(mesh, "retry", conflicting_ids[1])
    wait_for_results(mesh, conflicting_ids[1])

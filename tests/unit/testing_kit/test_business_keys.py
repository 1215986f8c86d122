"""Key cycles, key releases and repeated resolutions. The integration tier runs these tests on PostgreSQL too."""

import re

import pytest

from recibo import ExecutionFailed
from recibo_contracts.errors import Conflict
from tests.unit.testing_kit.test_contract import bank, mesh, start_steps

__all__ = ["bank", "mesh"]


def pay_with_undo(key):
    return ["pay-idempotent", key, {"undo": True, "key": key}]


def start_cycle(mesh, keys):
    """Start one execution for each key, which takes that key and then requests the next one."""
    pairs = zip(keys, keys[1:] + keys[:1], strict=True)
    runs = [start_steps(mesh, pay_with_undo(first_key), ["sleep", 1], pay_with_undo(key)) for first_key, key in pairs]
    mesh.advance(1)
    return runs


@pytest.mark.parametrize("keys", ["ab", "abc"])
def test_a_key_cycle_needs_attention_until_one_execution_is_cancelled(mesh, keys):
    runs = start_cycle(mesh, keys)
    unrelated_run = start_steps(mesh, pay_with_undo("a"))
    waiting_ids = [run.calls[-1].id for run in runs]
    for index, run in enumerate(runs):
        attention, owner_id = run.execution.attention, runs[(index + 1) % len(runs)].calls[0].id
        assert (run.status, attention.reason) == ("needs_attention", "key_cycle")
        assert list(attention.calls) == waiting_ids[index:] + waiting_ids[:index]
        assert run.calls[-1].key_holder == owner_id and owner_id in attention.message
        assert f"recibo cancel {run.id}" in attention.next_step
        assert [event.type for event in run.events].count("call.alert") == 1
    assert (unrelated_run.status, unrelated_run.execution.attention) == ("waiting", None)
    runs[0].cancel()
    assert [run.execution.attention for run in runs] == [None] * len(runs)
    assert {run.error.category for run in runs[1:]} == {"key_conflict"}


def test_a_key_cycle_through_children_is_detected_and_cleared_for_a_waiting_call(mesh):
    def run_in_grandchild(step):
        return ["try", ["child", [["child", [step]]]]]

    first = start_steps(mesh, pay_with_undo("a"), ["sleep", 1], run_in_grandchild(pay_with_undo("b")), ["wait", "n"])
    second = start_steps(mesh, pay_with_undo("b"), ["sleep", 1], pay_with_undo("a"))
    mesh.advance(1)
    grandchild = first.children[0].children[0]
    assert (grandchild.status, second.status) == ("needs_attention", "needs_attention")
    grandchild.cancel()
    assert (second.status, second.execution.attention, second.calls[-1].waits_for) == ("waiting", None, "key")
    first.signal("n", 1)
    assert second.status == "completed"


def test_a_wait_names_the_current_owner_of_its_key(mesh):
    runs = [start_steps(mesh, ["wire", "a", {"key": "k"}]) for _ in range(3)]
    assert [run.calls[0].key_holder for run in runs] == [None, runs[0].calls[0].id, runs[0].calls[0].id]
    mesh.reject(runs[0])
    owner, waiter = sorted(runs[1:], key=lambda run: run.calls[0].waits_for)
    with pytest.raises(ExecutionFailed, match=f"waits for the result of call {owner.calls[0].id}"):
        _ = waiter.output


def test_a_released_key_is_applied_again_under_a_new_idempotency_key(mesh, bank):
    runs = []
    for _ in range(2):
        runs.append(undone := start_steps(mesh, pay_with_undo("a"), ["break"]))
        assert undone.calls[0].key_undone
        mesh.release_key(by="olga")
        assert (undone.calls[0].key_undone, undone.calls[0].key_released_by) == (False, "olga")
        assert (undone.events[-1].type, undone.events[-1].detail["by"]) == ("call.key_released", "olga")
    runs += [start_steps(mesh, pay_with_undo("a")) for _ in range(2)]
    assert [name for name, *_ in bank.log] == ["pay-idempotent", "refund", "pay-idempotent", "refund", "pay-idempotent"]
    *earlier_keys, shared_key = (run.calls[0].idempotency_key for run in runs)
    assert len(set(earlier_keys)) == 3 and shared_key == earlier_keys[-1]


def test_the_call_that_conflicted_releases_the_key_and_is_retried(mesh, bank):
    undone, conflicting = start_steps(mesh, pay_with_undo("a"), ["break"]), start_steps(mesh, pay_with_undo("a"))
    assert f"recibo release-key {conflicting.calls[0].id}" in conflicting.error.message
    mesh.release_key(conflicting)
    assert undone.calls[0].key_released_by == conflicting.calls[0].key_released_by is not None
    conflicting.retry()
    assert (conflicting.status, conflicting.calls[0].key_released_by, len(bank.log)) == ("completed", None, 3)


def test_a_stale_release_does_not_release_a_later_undo(mesh):
    undone, conflicting = start_steps(mesh, pay_with_undo("a"), ["break"]), start_steps(mesh, pay_with_undo("a"))
    mesh.release_key(undone)
    later = start_steps(mesh, pay_with_undo("a"), ["break"])
    mesh.release_key(undone.calls[0])
    with pytest.raises(Conflict, match="already released"):
        mesh.release_key(conflicting.calls[0])
    assert later.calls[0].key_undone


def test_a_key_is_released_only_after_its_undo_has_completed(mesh, bank):
    run = start_steps(mesh, pay_with_undo("a"), ["wait", "n"])
    with pytest.raises(Conflict, match="was not undone"):
        mesh.release_key(run.calls[0])
    with pytest.raises(Conflict, match="has no business key"):
        mesh.release_key(run.calls[1])
    bank.failing_names = {"refund"}
    run.cancel()
    with pytest.raises(Conflict, match="until its undo has completed"):
        mesh.release_key()
    assert run.calls[0].key_undone
    mesh.resolve("applied")
    mesh.release_key()
    assert start_steps(mesh, pay_with_undo("a")).status == "completed"


@pytest.mark.parametrize("name", ["pay", "refund"])
def test_a_repeated_not_applied_resolution_needs_attempts(mesh, bank, name):
    mesh.lose_reply(name, times=2)
    run = start_steps(mesh, ["pay", "a", {"undo": True}], ["break"])
    mesh.resolve("not_applied")
    with pytest.raises(Conflict, match="attempts=2"):
        mesh.resolve("not_applied")
    with pytest.raises(Conflict, match="attempt count of 2, not 1"):
        mesh.resolve("not_applied", attempts=1)
    assert bank.log.count((name, "a", 1)) == 2
    assert "not_applied --attempts 2" in run.execution.attention.next_step
    mesh.resolve("not_applied", attempts=2)
    assert bank.log.count((name, "a", 1)) == 3


def test_a_repeated_resolution_of_a_failed_undo_needs_attempts(mesh, bank):
    bank.failing_names = {"refund"}
    run = start_steps(mesh, ["pay", "a", {"undo": True}], ["break"])
    mesh.resolve("not_applied")
    bank.failing_names = set()
    for attempts in (None, 1):
        with pytest.raises(Conflict, match="Check the target again"):
            mesh.resolve("not_applied", attempts=attempts)
    assert "not_applied --attempts 2" in run.execution.attention.next_step
    mesh.resolve("not_applied", attempts=2)
    assert (run.execution.undo, bank.log[1:]) == ("done", [("refund", "a", 1)])


def test_a_request_for_the_edited_input_reuses_the_result(mesh, bank):
    def request_amount(amount):
        return start_steps(mesh, ["wire", "a", {"key": "k", "amount": amount}])

    request_amount(500)
    mesh.approve(by="ana", edits={"amount": 450})
    superseded = request_amount(450)
    mesh.approve(by="bo", edits={"amount": 400})
    waiting = request_amount(400)
    mesh.approve(by="ana")
    for run, requested_input in (waiting, None), (request_amount(400), None), (request_amount(500), {"amount": 500}):
        assert run.output["results"] == ["wire:a:400"]
        assert run.calls[0].requested_input == (requested_input and {"ref": "a"} | requested_input)
        assert bool(run.calls[0].revision) == bool(requested_input)
    assert superseded.error.category == request_amount(401).error.category == "key_conflict"
    assert bank.log == [("wire", "a", 400)]


def test_a_conflict_message_states_whether_the_effect_was_applied(mesh):
    def get_conflict_message():
        message = start_steps(mesh, ["wire", "b", {"key": "k"}]).error.message
        assert message.endswith("This request was not sent. Do not repeat it under another key.")
        return message

    start_steps(mesh, ["wire", "a", {"key": "k"}])
    assert "has not been applied yet" in get_conflict_message()
    mesh.lose_reply("wire")
    mesh.approve(by="ana")
    mesh.approve(by="bo")
    assert "may already have been applied" in get_conflict_message()
    mesh.resolve("applied", output="ok")
    assert "was already applied with another input" in get_conflict_message()


def test_the_releases_that_a_conflict_names_free_every_key_of_a_cycle(mesh, bank):
    cancelled = start_steps(mesh, *map(pay_with_undo, "abc"), ["sleep", 1], pay_with_undo("d"))
    failed = start_steps(mesh, pay_with_undo("d"), ["sleep", 1], pay_with_undo("b"))
    mesh.advance(1)
    cancelled.cancel()
    call_ids = re.findall(r"recibo release-key (\S+)", failed.error.message)
    calls = {call.id: call for call in (*cancelled.calls, *failed.calls)}
    assert sorted(calls[call_id].input["ref"] for call_id in call_ids) == list("abcd")
    mesh.release_key(calls[call_ids.pop(1)])
    later = start_steps(mesh, pay_with_undo("b"))
    assert later.error.message.count("recibo release-key") == 2
    for call_id in call_ids:
        mesh.release_key(calls[call_id])
    assert start_steps(mesh, *map(pay_with_undo, "abcd")).status == "completed"

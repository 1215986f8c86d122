"""Flows on the in-memory store. The integration tier's `test_postgres_contract.py` runs these tests on PostgreSQL."""

import pytest

from recibo import ExecutionFailed, InvalidPayload
from recibo_contracts.errors import Conflict, Forbidden
from recibo_testing.in_memory.store import InMemoryDatabase
from tests.support.testing_kit.flows import FLOWS, Bank
from tests.support.testing_kit.stores import CustomStoreMesh

UNDO = {"undo": True}


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def mesh(bank, whole_seconds):
    with CustomStoreMesh(InMemoryDatabase(), flows=FLOWS, handlers=bank.build_handlers()) as mesh:
        yield mesh


def start_steps(mesh, *steps, **options):
    return mesh.start("steps", {"steps": steps}, **options)


def get_results(run):
    return run.output["results"]


def test_calls_run_once_although_their_node_is_replayed(mesh, bank):
    run = start_steps(mesh, ["together", [["record"], ["double", 4], ["pay", "a"]]])
    assert get_results(run) == [[run.calls[0].output, 8, "pay:a:1"]]
    assert [(call.name, call.attempts) for call in run.calls] == [("id", 0), ("double", 1), ("pay", 1)]
    assert bank.log == [("pay", "a", 1)]
    event_types = [event.type for event in run.events]
    assert (event_types.count("execution.parked"), event_types.count("execution.resumed")) == (2, 2)
    assert [event.detail["message"] for event in run.events if event.type == "call.progress"] == ["Doubling 4"]


def test_each_timer_fires_at_its_due_time_within_one_advance(mesh):
    started_at, run = mesh.now, start_steps(mesh, ["sleep", "1d"], ["sleep", "2d"], ["sleep", "1s"])
    mesh.advance("3d")
    assert [(call.settled_at - started_at).days for call in run.calls[:2]] == [1, 3]
    assert run.status == "waiting"
    mesh.advance(1)
    assert run.status == "completed"


def test_a_failed_attempt_is_retried_after_backoff_and_an_execution_retry_resets_the_limit(mesh, bank):
    bank.failing_names = {"double"}
    run = start_steps(mesh, ["pay", "a"], ["double", 1])
    with pytest.raises(ExecutionFailed, match=r"'double' waits for time.*simulated failure.*mesh.advance"):
        get_results(run)
    mesh.advance("1m")
    assert (run.status, run.error.attempts) == ("failed", 3)
    bank.failing_names = set()
    run.retry()
    assert get_results(run) == ["pay:a:1", 2]
    assert len(bank.log) == 1


def test_signals_are_buffered_deduplicated_and_validated_and_waits_time_out(mesh):
    run = start_steps(mesh, ["sleep", 5], ["wait", "n"], ["wait", "n"], ["try", ["wait", "n", {"timeout": "1h"}]])
    for _ in range(2):
        run.signal("n", 1, key="first")
    mesh.advance(5)
    with pytest.raises(InvalidPayload):
        run.signal("n", "two")
    run.signal("n", 2)
    mesh.advance("1h")
    assert get_results(run) == [None, 1, 2, "expired"]


def test_an_approval_needs_two_other_officers_and_an_edit_clears_the_votes(mesh, bank):
    run = start_steps(mesh, ["wire", "a", {"amount": 900}], by="ana")
    with pytest.raises(Forbidden, match="ana started"):
        mesh.approve(by="ana")
    with pytest.raises(Forbidden, match="needs the role officer"):
        mesh.approve(by="vic", roles=["viewer"])
    mesh.approve(by="bo", roles=["officer"])
    (stale,) = mesh.questions
    mesh.approve(by="cy", edits={"amount": 500})
    with pytest.raises(Conflict, match="revision 1, not 0"):
        mesh.approve(stale, by="bo")
    assert ([vote.by for vote in run.questions[0].votes], bank.log) == (["cy"], [])
    mesh.approve(by="bo")
    assert bank.log == [("wire", "a", 500)]
    assert run.calls[0].requested_input == {"ref": "a", "amount": 900}


def test_an_approval_escalates_and_is_then_rejected_or_expires(mesh, bank):
    rejected, expired = start_steps(mesh, ["wire", "a"]), start_steps(mesh, ["wire", "b"])
    mesh.advance("1d")
    mesh.reject(rejected, by="max", roles=["manager"], comment="No.")
    mesh.advance("2d")
    assert [run.error.category for run in (rejected, expired)] == ["rejected", "expired"]
    assert (mesh.questions, bank.log) == ([], [])


def test_a_lost_reply_leads_to_a_retry_a_lookup_or_manual_resolution(mesh, bank):
    for name in ("pay-idempotent", "pay-with-lookup", "pay"):
        mesh.lose_reply(name)
    run = start_steps(mesh, ["pay-idempotent", "a"], ["pay-with-lookup", "b"], ["pay", "c"])
    mesh.advance("1d")
    assert run.execution.attention.reason == "in_doubt"
    mesh.resolve("applied", output="manual output")
    assert get_results(run) == ["pay-idempotent:a:1", "pay-with-lookup:b:1", "manual output"]
    assert [ref for _, ref, _ in bank.log] == ["a", "b", "c"]


def test_a_business_key_deduplicates_conflicts_on_another_input_and_is_released_on_failure(mesh, bank):
    owner, second, third = (start_steps(mesh, ["wire", "a", {"key": "k"}]) for _ in range(3))
    assert start_steps(mesh, ["wire", "b", {"key": "k"}]).error.category == "key_conflict"
    mesh.reject(owner)
    mesh.approve(by="ana", edits={"amount": 2})
    mesh.approve(by="bo")
    assert get_results(second) == get_results(third) == ["wire:a:2"]
    assert len(bank.log) == 1


def test_undos_run_in_reverse_after_resolution_and_their_keys_stay_reserved(mesh, bank):
    mesh.lose_reply("pay")
    run = start_steps(mesh, ["pay-idempotent", "a", UNDO | {"key": "k"}], ["pay", "b", UNDO])
    run.cancel()
    assert (run.execution.undo, len(bank.log)) == ("running", 2)
    mesh.resolve("applied", "pay", output="ok")
    assert bank.log[2:] == [("refund", "b", 1), ("refund", "a", 1)]
    assert (run.execution.undo, run.events[-1].type) == ("done", "execution.undone")
    assert start_steps(mesh, ["pay-idempotent", "a", {"key": "k"}]).error.category == "key_conflict"


def test_a_failed_undo_needs_resolution_and_an_undone_execution_rejects_retry(mesh, bank):
    bank.failing_names = {"refund"}
    run = start_steps(mesh, ["pay", "a", UNDO], ["break"])
    assert run.execution.attention.reason == "undo_failed"
    bank.failing_names = set()
    mesh.resolve("not_applied")
    assert bank.log[1:] == [("refund", "a", 1)]
    with pytest.raises(Conflict, match="has undone effects"):
        run.retry()


def test_a_child_returns_its_output_and_is_retried_with_its_parent(mesh, bank):
    bank.failing_names = {"b"}
    run = start_steps(mesh, ["child", [["ask", "How many?"], ["pay", "b"]]], labels={"team": "x"})
    (child,) = run.children
    mesh.answer(7)
    assert (run.status, child.status, child.execution.labels) == ("failed", "failed", {"team": "x"})
    bank.failing_names = set()
    run.retry()
    assert (get_results(run), run.children) == ([[7, "pay:b:1"]], [child])


def test_a_deadline_cancels_an_execution_and_its_children_which_undo(mesh, bank):
    run = start_steps(mesh, ["child", [["pay", "a", UNDO], ["sleep", "9d"]]], delay="1h", deadline="1d")
    assert run.status == "queued"
    mesh.advance("1d")
    assert run.status == "waiting"
    mesh.advance("1h")
    assert (run.error.category, run.children[0].status) == ("deadline", "cancelled")
    assert bank.log == [("pay", "a", 1), ("refund", "a", 1)]


def test_a_conversations_turns_run_in_order_from_its_last_completed_state(mesh):
    first = start_steps(mesh, ["ask", "?"], conversation_id="c")
    start_steps(mesh, ["double", 1], ["break"], conversation_id="c")
    last = start_steps(mesh, ["double", 2], conversation_id="c", delay=60)
    mesh.answer(1, first)
    assert last.status == "queued"
    mesh.advance(60)
    assert get_results(last) == [1, 4]


def test_a_rejected_start_is_rolled_back(mesh, bank):
    bank.failing_names = {"a"}
    run = start_steps(mesh, ["pay", "a"], conversation_id="c")
    with pytest.raises(Conflict, match="belongs to the flow 'steps'"):
        mesh.start("deltas", conversation_id="c")
    bank.failing_names = set()
    run.retry()  # This would raise `Conflict` if the rejected start had superseded this turn.
    assert run.status == "completed"


def test_subgraphs_interrupts_sends_and_delta_channels_resume(mesh, bank):
    nested = mesh.start("nested", {"steps": [["pay", "a"], ["double", 2]]})
    mesh.answer("yes")
    assert get_results(nested) == [["pay:a:1", 4], "yes"]
    assert get_results(mesh.start("fan", {"steps": [["pay", "b"], ["double", 1], ["record"]]}))[:2] == ["pay:b:1", 2]
    assert mesh.start("deltas").output == {"log": [2, 4, 12]}
    assert len(bank.log) == 2


def test_a_large_payload_is_not_truncated(mesh):
    assert get_results(start_steps(mesh, ["measure", "x" * 700_000])) == ["X" * 700_000]

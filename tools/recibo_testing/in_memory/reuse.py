"""In-memory implementations of the statements in reuse.sql. The in-memory store has no forks."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from recibo_platform.database import queries
from recibo_platform.database.queries.reuse import FailedTurnCallRow, ReusableCallRow, ReusedCallRow
from recibo_testing.in_memory.business_keys import is_provisional
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Call, Execution, Tables


def _get_undo_state(db: Tables, applied: Call) -> str | None:
    execution, receipt = db.get_execution(applied.id), from_json(applied.receipt)
    has_undo = applied.state == "completed" and "undo" in receipt and "shares" not in receipt
    if not (has_undo and execution.status in ("failed", "cancelled")):
        return None
    undo = db.calls.get(execution.undoing or "")
    is_open = undo and from_json(undo.receipt)["undoes"] == applied.id and (undo.is_open or undo.alert)
    return "running" if applied.undo or is_open else "done"


def must_wait_for(db: Tables, reused: Call, reusing_call_id: str) -> bool:
    return reused.is_open or is_provisional(db, reused, reusing_call_id) or _get_undo_state(db, reused) == "running"


def _list_previous_turns(db: Tables, execution: Execution) -> tuple[Execution, list[Execution]]:
    """Return the root of `execution`, and the turns that precede it in its conversation."""
    while execution.parent:
        execution = db.get_execution(execution.parent)
    turns = [turn for turn in db.executions.values() if turn.conversation_id == execution.conversation_id]
    return execution, turns[: execution.turn]


def follows_failed_turn(db: Tables, execution: Execution) -> bool:
    _, turns = _list_previous_turns(db, execution)
    return bool(turns) and turns[-1].status != "completed"


def _walk_tree(db: Tables, execution: Execution) -> Iterator[Execution]:
    yield execution
    for child in db.executions.values():
        if (child.parent or "").startswith(execution.id):
            yield from _walk_tree(db, child)


def _list_calls(db: Tables, execution_id: str) -> list[tuple[Call, dict[str, Any]]]:
    """Return each effect or child of the execution with its receipt, except undos."""
    calls = [
        (call, from_json(call.receipt)) for call in sorted(db.list_calls(execution_id), key=lambda call: call.number)
    ]
    return [
        (call, receipt) for call, receipt in calls if receipt["kind"] in ("effect", "child") and "undoes" not in receipt
    ]


@implements(queries.reuse.get_reused_call)
def get_reused_call(db: Tables, *, call_id: str, reused_call_id: str) -> list[ReusedCallRow]:
    if not (call := db.calls.get(reused_call_id)):
        return []
    is_pending, is_undone = must_wait_for(db, call, call_id), _get_undo_state(db, call) == "done"
    return [
        ReusedCallRow(
            receipt=call.receipt,
            output=call.output,
            edited_input=call.edited_input,
            is_pending=is_pending,
            is_undone=is_undone,
        )
    ]


@implements(queries.reuse.list_reusable_calls)
def list_reusable_calls(db: Tables, *, id: str, name: str, kind: str) -> list[ReusableCallRow]:
    return [
        ReusableCallRow(id=call.id, input=call.input, requested=call.requested)
        for call, receipt in _list_calls(db, id)
        if (receipt["kind"], call.name) == (kind, name)
        and "key" not in receipt
        and (kind == "child" or call.state not in ("failed", "cancelled"))
    ]


@implements(queries.reuse.list_failed_turn_calls)
def list_failed_turn_calls(db: Tables, *, id: str, includes_all: bool) -> list[FailedTurnCallRow]:
    assert not includes_all  # Only the Agent Server API, which the test kit lacks, updates a state.
    current, turns = _list_previous_turns(db, db.executions[id])
    completed = next((turn for turn in reversed(turns) if turn.status == "completed"), None)
    return [
        FailedTurnCallRow(
            id=call.id,
            receipt=call.receipt,
            step=call.step,
            task=call.task,
            input=call.input,
            requested=call.requested,
            output=call.output,
            undo_state=_get_undo_state(db, call),
            turn=turn.turn,
            heads=turn.heads,
            parent=execution.parent,
            has_ended=execution.ended_at is not None,
            is_current=turn is current,
            completed_heads=completed.heads if completed else "{}",
        )
        for turn in (*turns[completed.turn + 1 if completed else 0 :], current)
        for execution in sorted(_walk_tree(db, turn), key=lambda execution: execution.id)
        for call, receipt in _list_calls(db, execution.id)
        if turn is not current or "shares" in receipt
    ]

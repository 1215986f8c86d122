"""In-memory implementations of the statements in nested_calls.sql. The in-memory store has no forks."""

from pydantic_core import from_json

from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.queries.nested_calls import (
    EqualEffectRow,
    NestedCallRow,
    NestedCallScopeRow,
    NestedResultRow,
    UnmatchedEffectRow,
)
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Call, Tables


def _list_calls(db: Tables, call_id: str) -> list[Call]:
    return sorted(db.list_calls(get_execution_id(call_id)), key=lambda call: call.number)


def _is_abandoned(delegation: Call) -> bool:
    return delegation.state in ("failed", "cancelled") or "withdrawal" in from_json(delegation.receipt)


@implements(queries.nested_calls.get_nested_call_scope)
def get_nested_call_scope(db: Tables, *, parent_call_id: str) -> list[NestedCallScopeRow]:
    execution = db.get_execution(parent_call_id)
    return [
        NestedCallScopeRow(
            released=execution.released,
            has_inherited_calls=False,
            may_follow_failed_turn=execution.turn > 0 or execution.parent is not None,
            nested_count=len(list_nested_calls(db, parent_call_id=parent_call_id) or ()),
        )
    ]


@implements(queries.nested_calls.list_nested_calls)
def list_nested_calls(db: Tables, *, parent_call_id: str) -> list[NestedCallRow]:
    return [
        NestedCallRow(
            id=call.id,
            name=call.name,
            kind=receipt["kind"],
            state=call.state,
            reused_call_id=receipt.get("shares"),
            opened_at=call.opened_at,
            settled_at=call.settled_at,
        )
        for call in _list_calls(db, parent_call_id)
        if (receipt := from_json(call.receipt)).get("parent_call_id") == parent_call_id
    ]


@implements(queries.nested_calls.list_equal_effects)
def list_equal_effects(db: Tables, *, parent_call_id: str, name: str, identity: str) -> list[EqualEffectRow]:
    parent, rows = db.calls[parent_call_id], []
    events = db.events[get_execution_id(parent_call_id)]
    completed_ids = {
        event.call_id for event in events if event.type == "call.completed" and event.number < parent.number
    }
    for call in _list_calls(db, parent_call_id):
        if call.name != name or call.state in ("failed", "cancelled"):
            continue
        receipt = from_json(call.receipt)
        has_identity = receipt.get("input_identity") == identity
        if receipt["kind"] != "effect" or receipt.keys() & {"key", "undoes"} or not (has_identity or call.requested):
            continue
        requester = db.calls.get(receipt.get("parent_call_id", ""))
        rows.append(
            EqualEffectRow(
                id=call.id,
                parent_call_id=requester.id if requester else None,
                edited_input=None if has_identity else call.input,
                is_parent_abandoned=requester is not None and _is_abandoned(requester),
                precedes_in_task=(call.step, call.task) == (parent.step, parent.task)
                and (requester or call).id in completed_ids,
            )
        )
    return rows


@implements(queries.nested_calls.list_unmatched_retried_effects)
def list_unmatched_retried_effects(
    db: Tables, *, parent_call_id: str, specialist: str, task_identity: str, name: str
) -> list[UnmatchedEffectRow]:
    calls = [(call, from_json(call.receipt)) for call in _list_calls(db, parent_call_id)]
    retried_ids = {
        call.id
        for call, receipt in calls
        if (call.name, receipt.get("input_identity")) == (specialist, task_identity) and _is_abandoned(call)
    } - {parent_call_id}
    effects = [(call, receipt) for call, receipt in calls if call.name == name]
    requests = [receipt for _, receipt in effects if receipt.get("parent_call_id") == parent_call_id]
    return [
        UnmatchedEffectRow(call.id)
        for call, receipt in effects
        if receipt.get("parent_call_id") in retried_ids
        and call.state not in ("failed", "cancelled")
        and not any(
            request["input_identity"] == receipt["input_identity"] or request.get("shares") == call.id
            for request in requests
        )
    ]


@implements(queries.nested_calls.insert_nested_call)
def insert_nested_call(
    db: Tables,
    *,
    parent_call_id: str,
    call_id: str,
    name: str,
    receipt: str,
    has_undo: bool,
    input: bytes,
    evidence: bytes | None,
) -> None:
    execution, parent = db.get_execution(parent_call_id), db.calls[parent_call_id]
    db.put(execution._replace(undoes=execution.undoes or has_undo))
    number = db.get_last_event_number(execution.id) + 1
    db.put(
        Call(
            call_id,
            number,
            name,
            receipt,
            input,
            db.now,
            step=parent.step,
            task=parent.task,
            done=True,
            undo=has_undo,
            evidence=evidence,
        )
    )


@implements(queries.nested_calls.get_nested_result)
def get_nested_result(db: Tables, *, id: str, max_inline_bytes: int) -> list[NestedResultRow]:
    call = db.calls[id]
    output_size = len(call.output or b"")
    return [
        NestedResultRow(
            output=call.output if output_size <= max_inline_bytes else None,
            output_size=output_size,
            is_output_encrypted=False,
            edited_input=call.edited_input if len(call.input) <= max_inline_bytes else None,
        )
    ]


@implements(queries.nested_calls.stop_execution)
def stop_execution(db: Tables, *, id: str, attention: str) -> None:
    db.put(db.executions[id]._replace(attention=attention, runnable=False, owner=None, token=None))


@implements(queries.model_requests.pin_model_responses)
def pin_model_responses(db: Tables, *, attempt: str, call_id: str) -> None:
    # Attempts have equal start times while the clock is stopped, so `attempt` doesn't identify one.
    token = from_json(db.calls[call_id].receipt)["attempts"][-1]["token"]
    db.pinning_tokens[call_id] = (*db.pinning_tokens.get(call_id, ()), token)

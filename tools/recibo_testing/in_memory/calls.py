"""In-memory implementations of the statements in calls.sql."""

from typing import Any

from pydantic_core import from_json

from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.queries.calls import CallInputRow, CallRow, DueWorkRow, SavedCallRow
from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_testing.in_memory.business_keys import get_key, is_provisional
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.payloads import slice_payload, store_blocks
from recibo_testing.in_memory.reuse import must_wait_for
from recibo_testing.in_memory.tables import Call, Tables


@implements(queries.calls.load_calls)
def load_calls(db: Tables, *, ids_with_input: list[str], max_inline_bytes: int, ids: list[str]) -> list[CallRow]:
    return [
        CallRow(
            id=call.id,
            receipt=call.receipt,
            version=call.version,
            is_queued=call.queued or call.is_awaiting_admission,
            is_awaiting_admission=call.is_awaiting_admission,
            due_at=call.due_at,
            opened_at=call.opened_at,
            now=db.now,
            has_execution_ended=(execution := db.get_execution(call.id)).ended_at is not None,
            requested_by=execution.requested_by,
            repeated_by=None,
            restores=None,
            created_at=execution.created_at,
            is_incarnation_current=True,
            worker_lease_expiry=None,
            input_size=len(call.input),
            is_encrypted=False,
            input=call.input if call.id in ids_with_input and len(call.input) <= max_inline_bytes else None,
        )
        for call in filter(None, map(db.calls.get, ids))
    ]


@implements(queries.calls.save_calls)
def save_calls(db: Tables, *, changes: str, payloads: bytearray, blocks: str, events: str) -> list[SavedCallRow]:
    valid_changes = {
        change["id"]: change
        for change in from_json(changes)
        if db.calls[change["id"]].version == change["version"]
        and (db.executions[change["execution"]].ended_at is not None) == change["ended"]
    }
    store_blocks(db, blocks, payloads, valid_changes)
    saved = {id: _save_call(db, change, payloads) for id, change in valid_changes.items()}
    previous_rows = {id: db.executions[id] for id in map(get_execution_id, saved)}
    event_offsets = {id: db.get_last_event_number(id) for id in previous_rows}
    for event in from_json(events):
        if event["call"] in saved:
            id = get_execution_id(event["call"])
            db.append_event(id, event["type"], event["detail"], event["call"], event_offsets[id] + event["number"])
    for id, position in saved.items():
        execution = db.get_execution(id)
        resumes = (
            bool(position) and execution.owner is None and execution.status == "running" and execution.attention is None
        )
        needs_finalization = (
            not db.calls[id].is_open
            and execution.ended_at is not None
            and (execution.undoes or execution.parent is not None)
        )
        db.put(
            execution._replace(
                last_result_position=position or execution.last_result_position,
                runnable=execution.runnable or resumes,
                needs_finalization=execution.needs_finalization or needs_finalization,
            )
        )
    return [
        SavedCallRow(
            id=id,
            position=position,
            previous_position=previous_rows[get_execution_id(id)].last_result_position,
            owner=db.get_execution(id).owner,
            token=db.get_execution(id).token,
            runnable=db.get_execution(id).runnable,
            needs_finalization=db.get_execution(id).needs_finalization,
            is_standalone_call=False,
            now=db.now,
        )
        for id, position in saved.items()
    ]


def _save_call(db: Tables, change: dict[str, Any], payloads: bytearray) -> int | None:
    """Apply `change`, and return the call's result position if the change settles it."""
    old = db.calls[change["id"]]
    call = old._replace(
        **{name: change[name] for name in ("receipt", "state", "wait_reason", "alert")},
        version=old.version + 1,
        due_at=change["due"],
        queued=change["queued"] and old.queued,
        is_awaiting_admission=change["queued"] and not old.queued,
        output=slice_payload(db, payloads, change) or old.output,
    )
    if edited_input := slice_payload(db, payloads, change, "input_"):
        call = call._replace(input=edited_input, requested=old.requested or old.input)
    elif change.get("reverts"):
        call = call._replace(input=old.requested or old.input)
    if change["settles"]:
        call = call._replace(position=next(db.positions), settled_at=db.now)
    elif change["open"]:
        call = call._replace(position=None, settled_at=None)
    db.put(call)
    return call.position if change["settles"] else None


@implements(queries.calls.get_due_work)
def get_due_work(db: Tables, *, limit: int, capabilities: list[str]) -> list[DueWorkRow]:
    calls = [call for call in db.calls.values() if call.is_open or call.due_at is not None]
    unfinished = [execution for execution in db.executions.values() if execution.ended_at is None]
    times = [*(call.due_at for call in calls), *(execution.due_at for execution in unfinished)]
    backlogged = {call.name for call in calls if call.is_awaiting_admission}
    return [
        DueWorkRow(
            call_ids=[call.id for call in calls if _is_due(db, call) or _is_key_wait_resolved(db, call)][:limit],
            unfinalized_ids=[execution.id for execution in db.executions.values() if execution.needs_finalization][
                :limit
            ],
            execution_ids=[execution.id for execution in unfinished if db.has_passed(execution.due_at)][:limit],
            backlogged_capabilities=[name for name in capabilities if name in backlogged],
            seconds_until_next=min(
                (time - db.now for time in times if time is not None and time > db.now), default=None
            ),
        )
    ]


def _is_due(db: Tables, call: Call) -> bool:
    """A timer is not due while a wait of its execution has an earlier due time."""
    if call.due_at is None or call.due_at > db.now:
        return False
    return from_json(call.receipt)["kind"] != "timer" or not any(
        other.wait_reason in ("signal", "child", "key") and other.due_at is not None and other.due_at < call.due_at
        for other in db.list_calls(get_execution_id(call.id))
    )


def _is_key_wait_resolved(db: Tables, call: Call) -> bool:
    if call.wait_reason != "key" or call.due_at is not None:
        return False
    if "key" not in (receipt := from_json(call.receipt)):
        return not must_wait_for(db, db.calls[receipt["shares"]], call.id)
    key = get_key(db, call)
    if key is None or key.owner_call_id is None or key.undone or key.owner_call_id == call.id:
        return True
    return not (db.calls[key.owner_call_id].is_open or is_provisional(db, db.calls[key.owner_call_id], call.id))


@implements(queries.calls.list_open_calls)
def list_open_calls(db: Tables, *, execution_id: str) -> list[CallIdRow]:
    return [CallIdRow(id=call.id) for call in db.list_calls(execution_id) if call.is_open]


@implements(queries.calls.get_call_input)
def get_call_input(db: Tables, *, id: str) -> list[CallInputRow]:
    return [CallInputRow(input=db.calls[id].input)]

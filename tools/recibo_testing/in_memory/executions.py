"""In-memory implementations of the statements in executions.sql."""

import math
from datetime import datetime
from typing import cast

from pydantic_core import from_json, to_json

from recibo_contracts.events import EventType
from recibo_platform.database import queries
from recibo_platform.database.queries.common_rows import AdvisoryLockRow, CallIdRow, ExecutionIdRow
from recibo_platform.database.queries.executions import (
    DueExecutionRow,
    ExecutionLinksRow,
    InsertedExecutionRow,
    LatestTurnRow,
    LockedExecutionRow,
    ReceiptRow,
    UnfinishedTurnRow,
)
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.payloads import slice_payload, store_blocks
from recibo_testing.in_memory.tables import Call, Execution, Tables, to_optional_datetime


@implements(queries.executions.insert_executions)
def insert_executions(db: Tables, *, requests: str, payloads: bytearray, blocks: str) -> list[InsertedExecutionRow]:
    batch = from_json(requests)
    store_blocks(db, blocks, payloads, {request["id"] for request in batch})
    for request in batch:
        start_at = request["at"] if request["delay"] is None else db.now + request["delay"]
        deadline = request["deadline"] and max(start_at or 0, db.now) + request["deadline"]
        copied_fields = (
            "id",
            "conversation_id",
            "turn",
            "flow",
            "requested_by",
            "traceparent",
            "tracestate",
            "priority",
            "tenant",
            "ancestor_flows",
        )
        execution = Execution(
            **{name: request[name] for name in copied_fields},
            runnable=request["runnable"] and start_at is None,
            input=slice_payload(db, payloads, request) or b"",
            context=slice_payload(db, payloads, request, "context_"),
            streamed=request["streamed"],
            labels=to_json(request["labels"]).decode(),
            created_at=db.now,
            start_at=start_at,
            deadline=deadline,
            due_at=start_at or deadline,
        )
        db.put(execution)
        db.append_event(execution.id, "execution.accepted", {"by": execution.requested_by})
    return [
        InsertedExecutionRow(request["id"], None, None, None, None, db.now, db.executions[request["id"]].deadline, None)
        for request in batch
    ]


@implements(queries.executions.start_delayed_executions)
def start_delayed_executions(db: Tables, *, ids: list[str]) -> list[DueExecutionRow]:
    due = [
        execution for id in ids if db.has_passed((execution := db.executions[id]).due_at) and execution.ended_at is None
    ]
    for execution in due:
        if execution.turn == 0 and not (execution.orphaned or db.has_passed(execution.deadline)):
            db.put(
                execution._replace(
                    due_at=execution.deadline, runnable=execution.runnable or execution.status == "queued"
                )
            )
    return [
        DueExecutionRow(
            id=execution.id,
            conversation_id=execution.conversation_id,
            turn=execution.turn,
            orphaned=execution.orphaned,
            is_past_deadline=None if execution.deadline is None else db.has_passed(execution.deadline),
        )
        for execution in due
    ]


@implements(queries.executions.clear_start_delay)
def clear_start_delay(db: Tables, *, id: str) -> None:
    if not (execution := db.executions[id]).orphaned:
        db.put(execution._replace(due_at=execution.deadline))


def _list_turns(db: Tables, conversation: str) -> list[Execution]:
    return [execution for execution in db.executions.values() if execution.conversation_id == conversation]


@implements(queries.executions.lock_conversation)
def lock_conversation(db: Tables, *, conversation_id: str) -> list[AdvisoryLockRow]:
    return [AdvisoryLockRow(lock=b"")]


@implements(queries.locks.lock_lineage)
def lock_lineage(db: Tables, *, root_id: str) -> list[AdvisoryLockRow]:
    return [AdvisoryLockRow(lock=b"")]


@implements(queries.executions.mark_latest_turn_followed)
def mark_latest_turn_followed(db: Tables, *, conversation_id: str, max_waiting_turns: int) -> list[LatestTurnRow]:
    if not (turns := _list_turns(db, conversation_id)):
        return []
    if turns[-1].status != "completed":
        db.put(turns[-1]._replace(followed=True))
    return [
        LatestTurnRow(
            flow=turns[-1].flow,
            turn=turns[-1].turn,
            tenant=turns[-1].tenant,
            ancestor_flows=turns[-1].ancestor_flows,
            requested_by=turns[-1].requested_by,
            requested_via=None,
            is_queue_full=len(turns) >= max_waiting_turns and turns[-max_waiting_turns].ended_at is None,
        )
    ]


@implements(queries.executions.list_unfinished_turns)
def list_unfinished_turns(db: Tables, *, conversation_id: str) -> list[UnfinishedTurnRow]:
    return [
        UnfinishedTurnRow(id=turn.id, requested_by=turn.requested_by)
        for turn in _list_turns(db, conversation_id)
        if turn.ended_at is None
    ]


@implements(queries.executions.list_receipts)
def list_receipts(db: Tables, *, id: str) -> list[ReceiptRow]:
    return [ReceiptRow(id=call.id, receipt=call.receipt) for call in sorted(db.list_calls(id))]


@implements(queries.executions.promote_next_turn)
def promote_next_turn(db: Tables, *, conversation_id: str) -> list[ExecutionIdRow]:
    heads = "{}"
    for execution in _list_turns(db, conversation_id):
        if execution.status == "completed":
            heads = execution.heads
        elif execution.ended_at is None:
            if execution.status != "queued" or execution.runnable or (execution.start_at or 0) > db.now:
                break
            db.put(execution._replace(runnable=True, heads=heads))
            return [ExecutionIdRow(id=execution.id)]
    return []


@implements(queries.executions.get_execution_links)
def get_execution_links(db: Tables, *, id: str) -> list[ExecutionLinksRow]:
    execution = db.executions[id]
    return [
        ExecutionLinksRow(
            conversation_id=execution.conversation_id,
            ended_at=to_optional_datetime(execution.ended_at),
            parent=execution.parent,
            origin=None,
        )
    ]


@implements(queries.executions.lock_execution)
def lock_execution(db: Tables, *, id: str) -> list[LockedExecutionRow]:
    execution = db.executions[id]
    return [
        LockedExecutionRow(
            status=execution.status,
            conversation_id=execution.conversation_id,
            turn=execution.turn,
            followed=execution.followed,
            owner=execution.owner,
            error=execution.error,
            attention=execution.attention,
            undoes=execution.undoes,
            undoing=execution.undoing,
            orphaned=execution.orphaned,
            parent=execution.parent,
            traceparent=execution.traceparent,
            tracestate=execution.tracestate,
            requested_by=execution.requested_by,
            ended_at=to_optional_datetime(execution.ended_at),
            superseded=False,
            events=db.get_last_event_number(id),
        )
    ]


@implements(queries.executions.insert_event)
def insert_event(db: Tables, *, id: str, type: str, detail: str) -> None:
    db.append_event(id, cast(EventType, type), from_json(detail))


@implements(queries.executions.cancel_execution)
def cancel_execution(db: Tables, *, error: str, id: str) -> None:
    released_execution = db.executions[id]._replace(runnable=False, owner=None, token=None, attention=None)
    db.put(released_execution._replace(status="cancelled", ended_at=db.now, needs_finalization=True, error=error))


@implements(queries.executions.reopen_execution)
def reopen_execution(db: Tables, *, released_call_ids: list[str], id: str) -> None:
    execution = db.executions[id]
    deadline = None if db.has_passed(execution.deadline) else execution.deadline
    execution = execution._replace(
        status="running", ended_at=None, runnable=True, attention=None, error=None, needs_finalization=False
    )
    db.put(
        execution._replace(
            released=[*(execution.released or ()), *released_call_ids], deadline=deadline, due_at=deadline
        )
    )


@implements(queries.executions.list_calls_to_reopen)
def list_calls_to_reopen(db: Tables, *, id: str, causes: list[str]) -> list[CallIdRow]:
    step = from_json(db.executions[id].heads).get("")
    calls = [call for call in db.list_calls(id) if call.step == step]
    first = min((call.position or 0 for call in calls if call.id in causes), default=math.inf)

    def follows_cause(call: Call) -> bool:
        latest = all(other.opened_at <= (call.settled_at or 0) for other in calls)
        return call.state == "failed" and latest and (call.position or 0) > first

    reopened = [call for call in calls if call.state == "cancelled" or call.id in causes or follows_cause(call)]
    return [CallIdRow(id=call.id) for call in reopened if not call.done]


@implements(queries.executions.mark_finalized)
def mark_finalized(db: Tables, *, id: str, ended_at: datetime | None) -> None:
    if ended_at and to_optional_datetime((execution := db.executions[id]).ended_at) == ended_at:
        db.put(execution._replace(needs_finalization=False))

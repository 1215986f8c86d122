"""In-memory implementations of the statements in views.sql.

A page is never limited by its size in bytes, and the scope is always unrestricted.
"""

from typing import Literal

from pydantic_core import from_json

from recibo_platform.database import queries
from recibo_platform.database.queries.views import (
    CallRecordRow,
    ExecutionRow,
    QuestionRow,
    TimelineRow,
)
from recibo_testing.in_memory.business_keys import get_key
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Call, Execution, Tables, to_datetime, to_optional_datetime

_QUESTION_WAIT_REASONS = ("approval", "answer")


@implements(queries.views.list_executions)
def list_executions(db: Tables, /, *, with_output: bool, limit: int, **filters: object) -> list[ExecutionRow]:
    match filters:
        case {"ids": list(ids), **other_filters} if not other_filters:
            return [_build_execution_row(db, db.executions[id]) for id in ids]
    raise NotImplementedError(f"The test kit's store lists executions only by ids, not by {sorted(filters)}.")


def _build_execution_row(db: Tables, execution: Execution) -> ExecutionRow:
    calls = db.list_calls(execution.id)
    problem_calls = sorted(
        (call for call in calls if call.state == "in_doubt" or call.alert), key=lambda call: (call.alert, call.id)
    )
    if execution.ended_at is not None:
        status = execution.status
    elif execution.attention or problem_calls:
        status = "needs_attention"
    elif execution.status == "running" and (
        not (execution.owner or execution.runnable) or any(call.wait_reason in _QUESTION_WAIT_REASONS for call in calls)
    ):
        status = "waiting"
    else:
        status = execution.status
    return ExecutionRow(
        created_at=to_datetime(execution.created_at),
        ended_at=to_optional_datetime(execution.ended_at),
        start_at=to_optional_datetime(execution.start_at),
        deadline=to_optional_datetime(execution.deadline),
        label_map=from_json(execution.labels),
        id=execution.id,
        conversation_id=execution.conversation_id,
        flow=execution.flow,
        stored_status=execution.status,
        attention=execution.attention,
        labels=execution.labels,
        requested_by=execution.requested_by,
        requested_via=None,
        requester_display_name=None,
        tenant=execution.tenant,
        ancestor_flows=execution.ancestor_flows,
        traceparent=execution.traceparent,
        attention_receipt=problem_calls[0].receipt if problem_calls else None,
        attention_call_id=problem_calls[0].id if problem_calls else None,
        quarantine_cause=None,
        has_no_orchestrator=False,
        priority=execution.priority,
        streamed=execution.streamed,
        parent=execution.parent,
        forked_from=None,
        fingerprint=execution.fingerprint,
        version=db.graph_versions[execution.fingerprint] if execution.fingerprint else None,
        superseded=False,
        moves_to=None,
        undo=_get_undo_state(execution, calls),
        error=execution.error,
        output=execution.output,
        status=status,
    )


def _get_undo_state(execution: Execution, calls: list[Call]) -> Literal["running", "done"] | None:
    if not execution.undoes or execution.status not in ("failed", "cancelled"):
        return None
    has_pending_undo = any(call.undo and call.state not in ("failed", "cancelled") for call in calls)
    if has_pending_undo or any(call.id == execution.undoing and (call.is_open or call.alert) for call in calls):
        return "running"
    return "done" if execution.undoing else None


@implements(queries.views.list_call_records)
def list_call_records(
    db: Tables, *, page_bytes: int, execution_id: str | None, after: int, limit: int, call_id: str | None
) -> list[CallRecordRow]:
    calls = [db.calls[call_id]] if call_id else db.list_calls(execution_id or "")
    return [
        CallRecordRow(
            id=call.id,
            number=call.number,
            receipt=call.receipt,
            is_queued=call.queued or call.is_awaiting_admission,
            input=call.input,
            requested=call.requested,
            evidence=call.evidence,
            output=call.output,
            opened_at=to_datetime(call.opened_at),
            settled_at=to_optional_datetime(call.settled_at),
            fills_page=False,
            key_owner_call_id=key.owner_call_id if (key := get_key(db, call)) else None,
            is_key_undone=key.undone if key else None,
            model_requests=[],
        )
        for call in calls
        if call.number > after
    ][:limit]


@implements(queries.views.list_questions)
def list_questions(
    db: Tables, *, page_bytes: int, after: str, last: str, scope: str | None, limit: int
) -> list[QuestionRow]:
    rows = []
    for call in sorted(call for call in db.calls.values() if call.wait_reason in _QUESTION_WAIT_REASONS):
        execution, receipt = db.get_execution(call.id), from_json(call.receipt)
        if after < call.id < last and (execution.ended_at is None or execution.undoing == call.id):
            rows.append(
                QuestionRow(
                    id=call.id,
                    receipt=call.receipt,
                    input=call.input,
                    opened_at=to_datetime(call.opened_at),
                    due_at=to_optional_datetime(call.due_at),
                    requested_by=execution.requested_by,
                    requester_display_name=None,
                    tenant=execution.tenant,
                    flow=execution.flow,
                    ancestor_flows=execution.ancestor_flows,
                    fills_page=False,
                    schema=db.schemas.get(receipt.get("schema")),
                    input_schema=db.schemas.get(receipt.get("ballot", {}).get("schema")),
                    now=to_datetime(db.now),
                )
            )
    return rows[:limit]


@implements(queries.views.list_events)
def list_events(db: Tables, *, after: int, limit: int, id: str) -> list[TimelineRow]:
    execution = db.executions[id]
    is_busy = execution.needs_finalization or any(call.state in ("pending", "running") for call in db.list_calls(id))
    is_complete = execution.ended_at is not None and not is_busy and db.get_last_event_number(id) <= after + limit
    events = [event for event in db.events[id] if event.number > after][:limit]
    rows = [
        TimelineRow(
            number=event.number,
            at=to_optional_datetime(event.at),
            type=event.type,
            call_id=event.call_id,
            detail=event.detail,
            is_complete=is_complete,
        )
        for event in events
    ]
    return rows or [TimelineRow(number=None, at=None, type=None, call_id=None, detail=None, is_complete=is_complete)]

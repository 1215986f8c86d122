"""Reads why an execution failed and how it can continue, where a fork came from, and a call's model exchanges."""

from datetime import UTC
from typing import Any

from pydantic_core import from_json

from recibo._internal.span_content import encode_content
from recibo_api.debugging.steps import ExecutionProgress, RecordedStep
from recibo_api.readers.checkpoint_decoder import decode_checkpoint_value
from recibo_contracts.http import Attention, Page
from recibo_contracts.http.debugging import (
    BlockedRequest,
    CallTraceback,
    Diagnostics,
    ForkEffects,
    ForkOrigin,
    HandledError,
    ModelExchange,
)
from recibo_contracts.turn_options import BLOCKED_REQUEST_RECORD_KEY, TRACEBACK_RECORD_PREFIX
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.retry_targets import (
    fetch_retry_links,
    find_retry_target,
    find_superseded_ancestor,
)
from recibo_platform.observability import message_conversion

_MAX_CALL_TRACEBACKS = 3
_MAX_HANDLED_ERRORS = 10


async def read_diagnostics(progress: ExecutionProgress) -> Diagnostics:
    session, execution_id, failure = progress.session, progress.execution_id, progress.failure
    source_id = progress.row.forked_from
    steps = await progress.list_steps() if source_id or progress.has_error_handlers else []
    fork = await _read_fork_origin(progress, source_id, steps) if source_id else None
    handled_errors = await _list_handled_errors(progress, steps)
    if failure is None and progress.row.status != "cancelled":
        blocked_request = await _read_blocked_request(progress)
        return Diagnostics(handled_errors=handled_errors, fork=fork, blocked_request=blocked_request)
    links = await fetch_retry_links(session, execution_id)
    if failure is None:
        ancestor_id = await find_superseded_ancestor(session, links)
        return Diagnostics(handled_errors=handled_errors, superseded_ancestor_id=ancestor_id, fork=fork)
    tracebacks = await list_call_tracebacks(session, list(failure.calls[:_MAX_CALL_TRACEBACKS]))
    return Diagnostics(
        failed_node=failure.node,
        traceback=failure.traceback,
        call_tracebacks=tuple(call for call in tracebacks if call.traceback),
        handled_errors=handled_errors,
        failed_child_ids=tuple(links.failed_child_ids if links else ()),
        retry_id=await find_retry_target(session, execution_id),
        superseded_ancestor_id=await find_superseded_ancestor(session, links),
        fork=fork,
    )


async def _list_handled_errors(progress: ExecutionProgress, steps: list[RecordedStep]) -> tuple[HandledError, ...]:
    if not progress.has_error_handlers:
        return ()
    failures = [
        (step, node, TRACEBACK_RECORD_PREFIX + node)
        for step in steps
        for node, outcome in step.nodes.items()
        if outcome in ("recovered", "failed")
    ][-_MAX_HANDLED_ERRORS:]
    rows = await queries.debugging.list_step_records(
        progress.session,
        conversation_id=progress.row.conversation_id,
        checkpoint_ids=[step.checkpoint_id for step, _, _ in failures],
        keys=[key for _, _, key in failures],
    )
    blobs = {(row.checkpoint_id, row.key): row.blob for row in rows}
    return tuple(
        HandledError(node=node, step=step.number, traceback=decode_checkpoint_value(blob))
        for step, node, key in failures
        if (blob := blobs.get((step.checkpoint_id, key)))
    )


async def list_call_tracebacks(session: Session, call_ids: list[str]) -> list[CallTraceback]:
    rows = await queries.debugging.list_call_tracebacks(session, ids=call_ids)
    return [CallTraceback(call_id=row.id, name=row.name, traceback=row.traceback) for row in rows]


async def _read_blocked_request(progress: ExecutionProgress) -> BlockedRequest | None:
    row = progress.row
    if not (row.attention and row.head):
        return None
    rows = await queries.debugging.list_step_records(
        progress.session,
        conversation_id=row.conversation_id,
        checkpoint_ids=[row.head],
        keys=[BLOCKED_REQUEST_RECORD_KEY],
    )
    record = decode_checkpoint_value(rows[0].blob) if rows else None
    # The record may belong to an earlier attention.
    if not record or record["message"] != Attention.model_validate_json(row.attention).message:
        return None
    return BlockedRequest(name=record["name"], input=from_json(record["input"]))


async def _read_fork_origin(progress: ExecutionProgress, source_id: str, steps: list[RecordedStep]) -> ForkOrigin:
    session, fork_id = progress.session, progress.execution_id
    events = await queries.debugging.get_fork_event(session, source_id=source_id, fork_id=fork_id)
    detail = from_json(events[0].detail) if events else {}
    inherited_steps = [step for step in steps if step.execution_id != fork_id]
    first_step = next((step for step in steps if step.execution_id == fork_id), None)
    effects = await queries.debugging.list_fork_effects(
        session,
        id=fork_id,
        execution_ids=[step.execution_id for step in inherited_steps],
        checkpoint_ids=[step.checkpoint_id for step in inherited_steps],
    )
    return ForkOrigin(
        source_id=source_id,
        step=first_step.number if first_step else None,
        nodes=tuple(first_step.nodes if first_step else ()),
        forked_by=detail.get("by"),
        forked_at=progress.row.created_at.astimezone(UTC),
        repeat_effects=progress.row.repeats_effects,
        has_changed_input=detail.get("has_changed_input", False),
        changed_fields=detail.get("changed_fields", ()),
        effects=tuple(
            ForkEffects(name=row.name, disposition=row.disposition, count=row.call_count, call_id=row.call_id)
            for row in effects
        ),
    )


async def list_model_exchanges(session: Session, call_id: str, offset: int, limit: int) -> Page[ModelExchange]:
    rows = await queries.debugging.list_model_exchanges(session, call_id=call_id, offset=offset, limit=limit + 1)
    items = [
        ModelExchange(
            index=index,
            prompt=from_json(row.prompt) if row.prompt else None,
            response=_convert_response(row.response) if row.response else None,
        )
        for index, row in enumerate(rows[:limit], offset)
    ]
    return Page(items=items, next=str(offset + limit) if len(rows) > limit else None)


def _convert_response(content: bytes) -> Any:
    try:
        messages = message_conversion.convert_output_messages(message_conversion.parse_response(content))
    except message_conversion.MALFORMED_DOCUMENT_ERRORS:
        return None
    return from_json(encode_content(messages) or "null")

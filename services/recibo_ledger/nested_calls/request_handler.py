"""Serves a specialist's `NestedCallRequest`s.

A request that writes holds the execution's lock. A grant needs that lock too, so no attempt can open a call after its
successor has started.
"""

from dataclasses import dataclass, field
from typing import assert_never

from recibo.errors import CallFailed
from recibo_contracts import limits, messages
from recibo_contracts.calls import attempts, state_machine
from recibo_contracts.calls.models import SETTLED_STATES, Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import UsageError, sanitize_text
from recibo_contracts.http import Attention
from recibo_contracts.ids import get_execution_id
from recibo_contracts.model_tokens import get_journal_attempt_id
from recibo_contracts.nested_calls import (
    NestedCall,
    NestedCallRequest,
    NestedCallResponse,
    NestedResult,
    RecordedCall,
    compute_evidence_upload_id,
    compute_upload_token,
)
from recibo_ledger.nested_calls import attention, validation
from recibo_ledger.nested_calls.duplicates import find_earlier_call
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import compute_plaintext_size
from recibo_platform.engine.calls.call_service import (
    CallService,
    StoredCall,
    apply_transition,
    load_calls,
    serialize_receipt,
)
from recibo_platform.engine.executions.execution_service import ExecutionService
from recibo_platform.engine.executions.timeline import record_event

_MAX_INLINE_PAYLOAD_BYTES = limits.MAX_INLINE_BYTES // 4
_ATTEMPT_ENDED = NestedCallResponse(v=messages.SCHEMA_VERSION, has_attempt_ended=True)


@dataclass(slots=True)
class _Transaction:
    """The state of one request that writes."""

    session: Session
    execution: queries.executions.LockedExecutionRow
    parent: Receipt
    saved_calls: list[StoredCall] = field(default_factory=list)
    has_stopped_execution: bool = False


class NestedCallHandler:
    def __init__(self, call_service: CallService, workspace: Workspace) -> None:
        self._call_service = call_service
        self._workspace = workspace

    async def handle_request(self, capability: str, request: NestedCallRequest) -> NestedCallResponse:
        """`capability` is taken from the subject, which NATS permissions restrict."""
        database = self._call_service.database
        try:
            # This check precedes the lock, so that only a worker with a grant can lock an execution.
            if (parent := await _load_active_delegation(database, capability, request)) is None:
                return _ATTEMPT_ENDED
            if request.action == "list":
                return await _list_recorded_calls(database, parent)
            if request.action == "poll":
                return await _poll_calls(database, await _load_nested_calls(database, parent, request.call_ids))
            return await self._handle_write(capability, request)
        except UsageError as error:
            return NestedCallResponse(v=messages.SCHEMA_VERSION, usage_error=sanitize_text(str(error)))

    async def _handle_write(self, capability: str, request: NestedCallRequest) -> NestedCallResponse:
        execution_id, call_service = get_execution_id(request.call), self._call_service
        async with call_service.database.transaction() as session:
            executions = await queries.executions.lock_execution(session, id=execution_id)
            if (parent := await _load_active_delegation(session, capability, request)) is None:
                return _ATTEMPT_ENDED
            transaction = _Transaction(session, executions[0], parent)
            response = await self._apply_action(transaction, request)
        await call_service.publish_notifications(transaction.saved_calls)
        if transaction.has_stopped_execution:
            await ExecutionService(call_service, self._workspace).evict_execution(execution_id, executions[0].owner)
        return response

    async def _apply_action(self, transaction: _Transaction, request: NestedCallRequest) -> NestedCallResponse:
        session, parent = transaction.session, transaction.parent
        if transaction.execution.turn is None:
            raise UsageError(f"'{parent.name}' can request an effect or ask a question only if a flow calls it.")
        if request.action == "open" and request.nested_call:
            return await self._open_call(transaction, request.token, request.nested_call)
        if not (calls := await _load_nested_calls(session, parent, request.call_ids)):
            raise UsageError(f"The action '{request.action}' names no nested call of the delegation {parent.id}.")
        receipts = [call.receipt for call in calls]
        match request.action:
            case "list" | "poll" | "open":
                return await _poll_calls(session, calls)
            case "suspend" if any(receipt.state in SETTLED_STATES for receipt in receipts):
                return await _poll_calls(session, calls)
            case "suspend":
                return await _suspend_attempt(transaction, receipts)
            case "report_divergence":
                reason = await _describe_divergence(session, parent, receipts, request.nested_call)
            case "report_invalid_result":
                reason = attention.build_invalid_result_attention(parent, receipts[0], sanitize_text(request.message))
            case _:
                assert_never(request.action)
        return await _stop_execution(transaction, reason)

    async def _open_call(self, transaction: _Transaction, token: str, nested: NestedCall) -> NestedCallResponse:
        session, parent = transaction.session, transaction.parent
        call_id, attempt_id = nested.compute_id(parent.id), get_journal_attempt_id(parent.attempts[-1])
        await queries.model_requests.pin_model_responses(session, call_id=parent.id, attempt=attempt_id)
        if calls := await load_calls(session, [call_id]):
            if await _must_reopen(session, parent, calls[0].receipt):
                validation.check_effects_listed(self._workspace, parent.name, nested)
                calls = await apply_transition(session, [call_id], state_machine.reopen_nested_call)
                transaction.saved_calls += calls
            return await _poll_calls(session, calls)
        validation.check_effects_listed(self._workspace, parent.name, nested)
        if parent.format is None:  # Its receipt lacks the policies that were active when it was opened.
            raise UsageError(f"Release 0.1.0 opened the delegation {parent.id}, so it can't make nested calls.")
        (scope,) = await queries.nested_calls.get_nested_call_scope(session, parent_call_id=parent.id)
        if scope.nested_count >= limits.MAX_NESTED_CALLS:
            raise UsageError(
                f"One delegation may request {limits.MAX_NESTED_CALLS:,} effects and questions. Use several."
            )
        input = await _load_payload(
            session, parent.id, compute_upload_token(token, call_id), nested.input, nested.input_size
        )
        evidence_token = compute_upload_token(token, compute_evidence_upload_id(call_id))
        evidence = await _load_payload(session, parent.id, evidence_token, nested.evidence, nested.evidence_size)
        try:
            new_call = validation.build_nested_call(self._workspace, parent, nested, input, evidence or None)
        except CallFailed as error:
            result = NestedResult(call=call_id, error=error.error)
            return NestedCallResponse(v=messages.SCHEMA_VERSION, results=(result,))
        if nested.kind == "effect":
            earlier_call = await find_earlier_call(session, parent, new_call.receipt, input, scope)
            if isinstance(earlier_call, Attention):
                return await _stop_execution(transaction, earlier_call)
            new_call.receipt.reused_call_id = earlier_call
        return await _poll_calls(session, await _insert_call(transaction, new_call, input))


async def _load_active_delegation(session: Session, capability: str, request: NestedCallRequest) -> Receipt | None:
    """Return the receipt of `request.call` if it is an awaited delegation whose active attempt sent `request`."""
    for call in await load_calls(session, [request.call]):
        receipt, attempt = call.receipt, call.receipt.active_attempt
        if receipt.name == capability and attempt and attempt.token == request.token and not call.is_abandoned:
            if receipt.kind != "delegation":
                raise UsageError(f"'{capability}' is an effect, so it can't make nested calls.")
            return None if attempts.may_have_lost_nested_calls(call, attempt) else receipt
    return None


async def _load_nested_calls(session: Session, parent: Receipt, call_ids: tuple[str, ...]) -> list[StoredCall]:
    return [call for call in await load_calls(session, call_ids) if call.receipt.parent_call_id == parent.id]


async def _describe_divergence(
    session: Session, parent: Receipt, recorded_calls: list[Receipt], blocked: NestedCall | None
) -> Attention:
    """Compare `blocked` with the recorded call that it most likely replaces, which is one with the same name."""
    receipts = sorted(recorded_calls, key=lambda receipt: not (blocked and receipt.name == blocked.name))
    (first,) = await load_calls(session, [receipts[0].id], with_input=[receipts[0].id])
    return attention.build_divergence_attention(parent, receipts, first.input or b"", blocked)


async def _load_payload(
    session: Session, parent_call_id: str, upload_token: str, inline: str | None, size: int
) -> bytes:
    """Return `inline` or, if that is None, the `size` bytes that were uploaded under `upload_token`."""
    if inline is not None or not size:
        return (inline or "").encode()
    chunks = await queries.calls.list_output_chunks(session, call_id=parent_call_id, token=upload_token)
    if len(payload := b"".join(chunk.data for chunk in chunks)) != size:
        raise UsageError(f"The ledger has {len(payload)} of the {size} input bytes or evidence bytes of a nested call.")
    return payload


async def _insert_call(transaction: _Transaction, new_call: validation.NewNestedCall, input: bytes) -> list[StoredCall]:
    session, parent, receipt = transaction.session, transaction.parent, new_call.receipt
    for schema in sorted(set(new_call.schemas), key=lambda schema: schema.digest):
        await queries.registry.save_schema(session, digest=schema.digest, schema=schema.text)
    if not parent.has_nested_calls:
        await apply_transition(session, [parent.id], state_machine.record_nested_call)
    await queries.nested_calls.insert_nested_call(
        session,
        parent_call_id=parent.id,
        call_id=receipt.id,
        name=receipt.name,
        receipt=serialize_receipt(receipt).decode(),
        has_undo=receipt.undo is not None,
        input=input,
        evidence=new_call.evidence,
    )

    def initialize_call(call: StoredCall) -> None:
        call.input = input  # An approval's threshold is compared with it.
        state_machine.initialize_call(call, new_call.editable_schema_digest)

    calls = await apply_transition(session, [receipt.id], initialize_call)
    transaction.saved_calls += calls
    return calls


async def _must_reopen(session: Session, parent: Receipt, nested: Receipt) -> bool:
    """Return whether a retry of the execution has given `nested` another chance, as it does for a node's call."""
    if nested.state == "completed" or parent.reopened_at is None:
        return False
    if nested.state != "failed":
        return nested.state == "cancelled" or nested.withdrawal is not None
    if (nested.reopened_at or 0) >= parent.reopened_at:
        return False
    # A later call may be the fallback of the failed one, and reopening would then apply both.
    last_row = (await queries.nested_calls.list_nested_calls(session, parent_call_id=parent.id))[-1]
    return last_row.id == nested.id and _has_failed_before_retry(parent, last_row)


def _has_failed_before_retry(parent: Receipt, row: queries.nested_calls.NestedCallRow) -> bool:
    return row.state == "failed" and parent.reopened_at is not None and (row.settled_at or 0) <= parent.reopened_at


async def _list_recorded_calls(session: Session, parent: Receipt) -> NestedCallResponse:
    rows = await queries.nested_calls.list_nested_calls(session, parent_call_id=parent.id)
    (scope,) = await queries.nested_calls.get_nested_call_scope(session, parent_call_id=parent.id)
    released_ids, nested_ids = set(scope.released or ()), {row.id for row in rows}
    # A suspension spends no attempt, so a handler that replaces a call after each one would never end.
    was_suspended = any(attempt.category == "suspended" for attempt in parent.attempts[-2:])
    recorded_calls = [
        RecordedCall(id=row.id, name=row.name, may_be_applied=row.kind == "effect" and row.state != "failed")
        for row in rows
        if row.state != "cancelled"
        and (row.state != "failed" or (was_suspended and not _has_failed_before_retry(parent, row)))
        and row.id not in released_ids
        and row.reused_call_id not in nested_ids  # A duplicate applies nothing, so an attempt may omit it.
    ]
    return NestedCallResponse(v=messages.SCHEMA_VERSION, recorded_calls=tuple(recorded_calls))


async def _poll_calls(session: Session, calls: list[StoredCall]) -> NestedCallResponse:
    results, response_bytes = [], 0
    for call in calls:
        if call.receipt.state in SETTLED_STATES and response_bytes < limits.MAX_INLINE_BYTES:
            results.append(result := await _load_result(session, call))
            response_bytes += len(result.model_dump_json().encode())
    is_long_wait = all(
        call.receipt.wait_reason in ("approval", "answer") or call.receipt.state == "in_doubt" for call in calls
    )
    return NestedCallResponse(v=messages.SCHEMA_VERSION, results=tuple(results), is_long_wait=is_long_wait)


async def _load_result(session: Session, call: StoredCall) -> NestedResult:
    receipt = call.receipt
    if receipt.error:
        return NestedResult(call=receipt.id, error=receipt.error)
    (row,) = await queries.nested_calls.get_nested_result(
        session, id=receipt.id, max_inline_bytes=_MAX_INLINE_PAYLOAD_BYTES
    )
    input_size = compute_plaintext_size(call.row.input_size) if call.row.is_encrypted else call.row.input_size
    return NestedResult(
        call=receipt.id,
        reused=receipt.reused_call_id is not None,
        output=None if row.output is None else row.output.decode(),
        output_size=compute_plaintext_size(row.output_size) if row.is_output_encrypted else row.output_size,
        edited_input=None if row.edited_input is None else row.edited_input.decode(),
        edited_input_size=input_size if receipt.revision else 0,
    )


async def _suspend_attempt(transaction: _Transaction, awaited_calls: list[Receipt]) -> NestedCallResponse:
    transaction.saved_calls += await apply_transition(
        transaction.session, [transaction.parent.id], lambda call: state_machine.suspend_attempt(call, awaited_calls)
    )
    return _ATTEMPT_ENDED


async def _stop_execution(transaction: _Transaction, reason: Attention) -> NestedCallResponse:
    """Suspend the attempt until the execution is retried. If it has another reason to stop, this one recurs then."""
    session, execution_id = transaction.session, get_execution_id(transaction.parent.id)
    response = await _suspend_attempt(transaction, [])
    if transaction.execution.attention is None:
        await queries.nested_calls.stop_execution(session, id=execution_id, attention=reason.model_dump_json())
        await record_event(session, execution_id, "execution.needs_attention", {"message": reason.message})
        transaction.has_stopped_execution = True
    return response

"""Starts, cancels, retries and signals executions."""

import contextlib
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

from opentelemetry.trace import SpanKind

from recibo_contracts import execution_states, limits, messages
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Principal
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Conflict, Failure, Forbidden, InvalidPayload, ReciboError, Unavailable
from recibo_contracts.http import IfBusy
from recibo_contracts.ids import generate_token, get_execution_id
from recibo_contracts.tenants import qualify_conversation_id
from recibo_platform.audit.actions import record_execution_action
from recibo_platform.database import queries
from recibo_platform.database.access_scope import UNRESTRICTED, AccessScope, check_conversation_access
from recibo_platform.database.batch_parameters import PayloadBuffer, encode_rows
from recibo_platform.database.payload_reader import StoredBlocks
from recibo_platform.database.queries.executions import InsertedExecutionRow
from recibo_platform.database.query import Session
from recibo_platform.database.row_locks import RowLocked
from recibo_platform.encryption.keyring import keyring
from recibo_platform.engine.calls import call_service
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, NewCall, commit_batch, publish_delegations
from recibo_platform.engine.calls.receipts import UnparsableReceipt, quarantine_call
from recibo_platform.engine.calls.withdrawals import overrule_withdrawals
from recibo_platform.engine.executions import eager_start
from recibo_platform.engine.executions.compensation import open_next_undo
from recibo_platform.engine.executions.lineage_lock import lock_lineage
from recibo_platform.engine.executions.request_digests import check_repeated_request, check_repeated_signal
from recibo_platform.engine.executions.retry_options import resolve_retry_options
from recibo_platform.engine.executions.timeline import lock_execution, record_event
from recibo_platform.observability import call_spans
from recibo_platform.observability.tracing import TraceContext, export_span
from recibo_platform.runtime.periodic_task import Batcher

MAX_WAITING_TURNS = 1000


class Overloaded(ReciboError):
    """A backlog limit is reached. The same request may be sent again later."""


@dataclass(slots=True)
class ExecutionRequest:
    id: str
    flow: str
    conversation_id: str | None
    """The caller's id, which is unique only within `tenant`."""
    input: bytes
    labels: dict[str, str]
    requested_by: str
    key: str | None
    digest: str | None
    trace: TraceContext
    priority: int = 0
    start_at: float | None = None
    delay: float | None = None
    deadline: float | None = None
    context: bytes | None = None
    stream: bool = False
    if_busy: IfBusy = "queue"
    can_cancel_others: bool = False
    """Whether `if_busy` may cancel executions that other principals requested."""
    requested_via: str | None = None
    scope: AccessScope = UNRESTRICTED
    """Limits the existing conversations that the execution may join."""
    is_awaited: bool = False
    """Whether the request waits for the execution's output."""
    is_new_conversation: bool = False
    """Whether the caller has authorized `conversation_id` and found no execution in it, which allows an eager start."""
    tenant: str | None = None
    ancestor_flows: list[str] | None = None
    requester_display_name: str | None = None
    requester_alternate_name: str | None = None
    """The requester's `Principal.alternate_name`. It is stored in `repeated_by`, whose names can't approve."""
    editor: Principal | None = None
    """Set if the input edits the conversation's state, which the audit log records."""

    @property
    def stored_conversation_id(self) -> str:
        return qualify_conversation_id(self.tenant, self.conversation_id or self.id)


class InitialColumns(TypedDict):
    """The columns that determine the state in which an execution is inserted."""

    status: Literal["queued", "running"]
    runnable: bool
    turn: NotRequired[int]
    token: NotRequired[str]


class _RequestRecord(InitialColumns):
    """An element of the `requests` parameter of `insert_executions`."""

    id: str
    conversation_id: str
    flow: str
    labels: dict[str, str]
    requested_by: str
    requested_via: str | None
    requester_display_name: str | None
    repeated_by: list[str] | None
    tenant: str | None
    ancestor_flows: list[str] | None
    request_key: str | None
    request_digest: str | None
    traceparent: str
    tracestate: str | None
    priority: int
    fairness_key: str | None
    at: float | None
    delay: float | None
    deadline: float | None
    start: int | None
    size: int | None
    context_start: int | None
    context_size: int | None
    streamed: bool
    eager: bool


FIRST_TURN_COLUMNS: InitialColumns = {"turn": 0, "status": "queued", "runnable": True}
"""The initial columns of the first execution of a conversation."""


def export_start_span(request: ExecutionRequest, parent_trace: TraceContext | None, started_at: float) -> None:
    """Export the root span of the execution that `request` has started. `started_at` is in Unix seconds."""
    attributes = {
        "conversation_id": request.stored_conversation_id,
        "execution_id": request.id,
        "agent_id": request.flow,
    }
    export_span(
        f"start {request.flow}", SpanKind.SERVER, request.trace, parent_trace, (started_at, time.time()), attributes
    )


class ExecutionService:
    def __init__(
        self,
        calls: call_service.CallService,
        workspace: Workspace,
        eager_start_sender: eager_start.EagerStartSender | None = None,
    ) -> None:
        self._eager_start_sender = eager_start_sender
        self._workspace = workspace
        self._call_service = calls
        self._database = calls.database
        self._bus = calls.bus
        self._serialize_requests = calls.row_locks.serialize_requests
        self._start_batcher = Batcher(self._start_batch)

    async def start_execution(self, request: ExecutionRequest) -> InsertedExecutionRow | None:
        """Commit a new execution. Return None if its idempotency key was used before."""
        if request.editor:
            return await self._start_turn(request, request.stored_conversation_id)
        if request.conversation_id is None:
            return await self._start_first_turn(request)
        # The unique index of turns rejects this insert if another execution has started the conversation meanwhile.
        row = await self._start_first_turn(request) if request.is_new_conversation else None
        return row or await self._start_turn(request, request.stored_conversation_id)

    async def _start_first_turn(self, request: ExecutionRequest) -> InsertedExecutionRow | None:
        if len(request.input) > limits.MAX_INLINE_BYTES:
            return (await self._start_batch([request]))[0]
        return await self._start_batcher.submit(request)

    async def find_by_idempotency_key(self, request: ExecutionRequest) -> str | None:
        """Return the id of the execution with the request's idempotency key, if any.

        Raises:
            InvalidPayload: That execution was erased, or had another body.
        """
        rows = (
            await queries.executions.find_execution_by_request_key(self._database, key=request.key)
            if request.key
            else []
        )
        if not rows:
            return None
        execution_id, request_digest = rows[0]
        if execution_id is None:
            message = "This Idempotency-Key was used for an execution that has since been erased."
            raise InvalidPayload(message).with_problem_members(code="idempotency_key_erased")
        check_repeated_request(request_digest or "", request.digest or "", execution_id)
        return execution_id

    async def _start_batch(self, requests: list[ExecutionRequest]) -> list[InsertedExecutionRow | None]:
        sender = self._eager_start_sender
        rows = await self.insert_executions(
            self._database, requests, FIRST_TURN_COLUMNS, is_eager=sender is not None and sender.is_available
        )
        assigned: dict[tuple[str, str], list[messages.AssignedExecution]] = defaultdict(list)
        for request in requests:
            if (row := rows.get(request.id)) and row.owner and row.start_token:
                assigned[row.owner, row.start_token].append(self._build_assigned_execution(request, row))
        for (owner, start_token), executions in assigned.items():
            assert sender is not None
            await sender.send_start(owner, start_token, executions)
        await self.notify_started(requests, has_runnable=any(row.owner is None for row in rows.values()))
        return [rows.get(request.id) for request in requests]

    def _build_assigned_execution(
        self, request: ExecutionRequest, row: InsertedExecutionRow
    ) -> messages.AssignedExecution:
        context = request.context or b"{}"
        # An orchestrator that lacks the encryption key must not get the input, which it would store as plaintext.
        is_inline = not keyring.active_key_prefix and len(request.input) + len(context) <= eager_start.MAX_INLINE_BYTES
        return messages.AssignedExecution(
            id=request.id,
            fingerprint=row.fingerprint or "",
            created_at=row.created_at,
            requested_by=request.requested_by,
            traceparent=request.trace.traceparent,
            tracestate=request.trace.tracestate,
            priority=request.priority,
            is_awaited=request.is_awaited,
            input=request.input.decode() if is_inline else None,
            context=context.decode() if is_inline else None,
            incarnation=row.incarnation,
            conversation_id=request.conversation_id,
            tenant=request.tenant,
        )

    def is_streamed(self, request: ExecutionRequest) -> bool:
        flow = self._workspace.flows.get(request.flow)
        return request.stream or bool(flow and flow.stream)

    async def _start_turn(self, request: ExecutionRequest, conversation_id: str) -> InsertedExecutionRow | None:
        async with self._serialize_requests(conversation_id), self._database.transaction() as session:
            await queries.executions.lock_conversation(session, conversation_id=conversation_id)
            if request.key and await queries.executions.find_execution_by_request_key(session, key=request.key):
                return None
            latest_turns = await queries.executions.mark_latest_turn_followed(
                session, conversation_id=conversation_id, max_waiting_turns=MAX_WAITING_TURNS
            )
            if not (latest_turns and request.scope.includes_execution(latest_turns[0])):
                await check_conversation_access(session, request.scope, conversation_id, allow_new=True)
            if latest_turns and latest_turns[0].flow != request.flow:
                raise Conflict(f"This conversation belongs to the flow '{latest_turns[0].flow}'.")
            unfinished_turns = (
                await queries.executions.list_unfinished_turns(session, conversation_id=conversation_id)
                if request.if_busy != "queue"
                else []
            )
            _check_if_busy_policy(request, unfinished_turns)
            if latest_turns and latest_turns[0].is_queue_full and not unfinished_turns:
                raise Overloaded(f"{MAX_WAITING_TURNS} executions of this conversation are already queued.")
            columns: InitialColumns = {
                "turn": latest_turns[0].turn + 1 if latest_turns else 0,
                "status": "queued",
                "runnable": False,
            }
            row = (await self.insert_executions(session, [request], columns)).get(request.id)
            if row and request.editor:
                payloads = {"update": request.input}
                await record_execution_action(session, "update_state", request.editor, request.id, payloads=payloads)
            owners = await _cancel_unfinished_turns(session, unfinished_turns, request) if row else {}
            await queries.executions.promote_next_turn(session, conversation_id=conversation_id)
        await self.notify_started([request])
        with contextlib.suppress(Unavailable):  # The start is committed, so the ledger finalizes any remaining turn.
            for execution_id, owner in owners.items():
                await self._finalize_cancellation(execution_id, owner)
        return row

    async def insert_executions(
        self, session: Session, requests: list[ExecutionRequest], columns: InitialColumns, is_eager: bool = False
    ) -> dict[str, InsertedExecutionRow]:
        """Insert the `requests` whose idempotency key is new, and return their rows by id.

        If `is_eager`, an execution that may start now gets an owner, whom the caller must tell to run it.
        """
        payloads, fairness = PayloadBuffer(), self._workspace.fairness
        batch: list[_RequestRecord] = []
        for request in requests:
            conversation_id = request.stored_conversation_id
            # A chat's state and output contain each turn's text. Another input isn't worth a statement to read it.
            start, size = (
                payloads.add_state(request.input, request.id, StoredBlocks(conversation_id))
                if request.conversation_id
                else payloads.add_shared(request.input, request.id, conversation_id)
            )
            context_start, context_size = payloads.add(request.context)
            flow = self._workspace.flows.get(request.flow)
            batch.append(
                {
                    **columns,
                    "id": request.id,
                    "conversation_id": conversation_id,
                    "flow": request.flow,
                    "labels": request.labels,
                    "requested_by": request.requested_by,
                    "requested_via": request.requested_via,
                    "requester_display_name": request.requester_display_name,
                    "repeated_by": [request.requester_alternate_name] if request.requester_alternate_name else None,
                    "tenant": request.tenant,
                    "ancestor_flows": request.ancestor_flows,
                    "request_key": request.key,
                    "request_digest": request.digest,
                    "traceparent": request.trace.traceparent,
                    "tracestate": request.trace.tracestate,
                    "priority": request.priority,
                    "fairness_key": fairness and request.labels.get(fairness, ""),
                    "at": request.start_at,
                    "delay": request.delay,
                    "deadline": request.deadline or (flow.deadline if flow else None),
                    "start": start,
                    "size": size,
                    "context_start": context_start,
                    "context_size": context_size,
                    "streamed": self.is_streamed(request),
                    # A stream's readers rely on the status to tell whether frames have been published.
                    "eager": is_eager
                    and request.start_at is None
                    and request.delay is None
                    and not self.is_streamed(request),
                }
            )
        return {
            row.id: row
            for row in await queries.executions.insert_executions(
                session,
                requests=encode_rows(batch),
                payloads=payloads.to_bytearray(),
                blocks=encode_rows(payloads.blocks),
            )
        }

    async def notify_started(self, requests: list[ExecutionRequest], has_runnable: bool = True) -> None:
        """Notify the orchestrators, and the ledger if a request has a start time or a deadline."""
        if has_runnable:
            await self._bus.publish_notification("runnable")
        if any(request.start_at or request.delay is not None or request.deadline for request in requests):
            await self._bus.publish_notification("due")

    async def start_call(self, request: ExecutionRequest, call: NewCall) -> bool:
        """Start an execution that has no graph, and ends when `call` settles. Return False for a duplicate key."""
        token = generate_token()
        async with self._database.transaction() as session:
            if request.conversation_id is not None:
                await queries.executions.lock_conversation(session, conversation_id=request.stored_conversation_id)
                await check_conversation_access(session, request.scope, request.stored_conversation_id, allow_new=True)
            if not await self.insert_executions(
                session, [request], {"status": "running", "runnable": False, "token": token}
            ):
                return False
            (row,) = await commit_batch(session, [commit := ExecutionCommit(request.id, token, calls=[call])])
        if await publish_delegations(self._bus, commit, row):
            await self._bus.publish_notification("due")
        return True

    async def cancel_execution(
        self, execution_id: str, principal: Principal, cause: Failure | None = None, *, is_rollback: bool = False
    ) -> None:
        """Cancel an execution unless it is already cancelled. Raise `Conflict` if it has completed or failed.

        With `is_rollback`, its thread's state and history omit its checkpoints.
        """
        async with self._serialize_requests(execution_id), self._database.transaction() as session:
            execution = await lock_execution(session, execution_id)
            if execution_states.accepts_trigger("cancel", execution.status):
                error = cause or Failure(category="cancelled", message=f"Cancelled by {principal.name}.")
                await _record_cancellation(session, execution_id, principal.name, error)
                if is_rollback:
                    await queries.branches.mark_rolled_back(session, id=execution_id)
                await _audit_if_operator(session, "cancel", principal, execution_id)
            elif execution.status != "cancelled":
                raise Conflict(f"Execution {execution_id} has already {execution.status}.")
        await self._finalize_cancellation(execution_id, execution.owner)

    async def _finalize_cancellation(self, execution_id: str, owner: str | None) -> None:
        await self.evict_execution(execution_id, owner)
        with contextlib.suppress(RowLocked):  # The cancellation is committed, so the ledger finalizes it.
            await self.finalize_execution(execution_id)
        await self._bus.publish_notification(
            "ended", messages.Notification(v=messages.SCHEMA_VERSION, ended_ids=(execution_id,))
        )

    async def evict_execution(self, execution_id: str, owner: str | None) -> None:
        """Notify the orchestrator `owner`, if any, that its fencing token for the execution is revoked."""
        if owner:
            notification = messages.ResultNotification(execution=execution_id, after=-1)
            await self._bus.publish_notification(
                f"host.{owner}", messages.Notification(v=messages.SCHEMA_VERSION, result_notifications=(notification,))
            )

    async def finalize_execution(self, execution_id: str) -> None:
        """Cancel an ended execution's cancellable calls, continue its undo, and resume its parent and next turn."""
        try:
            await self._apply_finalization(execution_id)
        except UnparsableReceipt as error:  # The ledger's next run finds the undo blocked by the quarantine.
            await quarantine_call(self._database, error)

    async def _apply_finalization(self, execution_id: str) -> None:
        rows = await queries.executions.get_execution_links(self._database, id=execution_id)
        if not rows:
            return
        open_calls = await queries.calls.list_open_calls(self._database, execution_id=execution_id)
        calls = await self._call_service.update_parsable_calls(
            [call.id for call in open_calls], state_machine.cancel_if_execution_ended
        )
        conversation_id, parent, undos = rows[0].conversation_id, rows[0].parent, []
        async with self._database.transaction() as session:
            await queries.executions.lock_conversation(session, conversation_id=conversation_id)
            for locked_id in sorted({execution_id, get_execution_id(parent or execution_id)}):
                locked = await queries.executions.lock_execution(session, id=locked_id)
                if locked_id == execution_id and locked and locked[0].ended_at == rows[0].ended_at:
                    undos = await _cancel_children_and_undo(session, locked_id, locked[0])
                    # An orchestrator that ends an execution itself has exported the spans of its nodes.
                    call_spans.export_unfinished_spans(
                        [(call.receipt, (call.row.opened_at, call.now)) for call in calls],
                        includes_enclosing_spans=locked[0].status == "cancelled",
                    )
            await queries.executions.mark_finalized(session, id=execution_id, ended_at=rows[0].ended_at)
            if parent:
                await queries.child_executions.mark_parent_call_due(session, call_id=parent)
            promoted = await queries.executions.promote_next_turn(session, conversation_id=conversation_id)
        await self._call_service.publish_notifications(undos)
        if parent or open_calls:
            await self._bus.publish_notification("due")
        if promoted:
            await self._bus.publish_notification("runnable")

    async def retry_execution(
        self, execution_id: str, principal: Principal, release: bool, reuse: bool = False
    ) -> None:
        """Make a failed or stopped execution runnable again, or raise `Conflict` if it cannot be retried."""
        async with self._serialize_requests(execution_id), self._database.transaction() as session:
            if links := await lock_lineage(session, execution_id):
                await queries.executions.lock_conversation(session, conversation_id=links.conversation_id)
            execution = await lock_execution(session, execution_id)
            call_ids_to_reopen = await _check_retry(session, execution_id, execution)
            released, detail = resolve_retry_options(execution_id, execution.attention, release, reuse)
            await queries.executions.reopen_execution(session, id=execution_id, released_call_ids=released)
            await record_event(session, execution_id, "execution.retried", {"by": principal.name, **detail})
            await _audit_if_operator(session, "retry", principal, execution_id, {"release": release, "reuse": reuse})
            reopened = await call_service.apply_transition(session, call_ids_to_reopen, state_machine.reopen_call)
            if execution.attention:  # A specialist's request may have caused the stop.
                open_calls = await queries.calls.list_open_calls(session, execution_id=execution_id)
                reopened += await call_service.apply_transition(
                    session, [call.id for call in open_calls], state_machine.resume_delegation, quarantined_ids=set()
                )
            reopened += await overrule_withdrawals(session, execution.attention, release)
        await self._call_service.publish_notifications(reopened)
        await self._bus.publish_notification("runnable")

    async def send_signal(
        self, execution_id: str, name: str, payload: bytes, key: str | None, principal: Principal
    ) -> None:
        """Store a signal unless its idempotency `key` was used before. Raise `Conflict` if the execution has ended."""
        async with self._serialize_requests(execution_id), self._database.transaction() as session:
            execution = await lock_execution(session, execution_id)
            if duplicates := await queries.signals.find_signal_by_key(session, id=execution_id, name=name, key=key):
                check_repeated_signal(duplicates[0].payload, duplicates[0].format, payload)
                return
            if execution_states.has_ended(execution.status):
                raise Conflict(
                    f"Execution {execution_id} has ended ({execution.status}), so it cannot receive a signal."
                )
            await queries.signals.insert_signal(session, id=execution_id, name=name, key=key, payload=payload)
            detail = {"by": principal.name, "name": name} | ({"via": principal.via} if principal.via else {})
            await record_event(session, execution_id, "execution.signalled", detail)
            await _audit_if_operator(session, "signal", principal, execution_id, {"name": name})
        await self._bus.publish_notification("due")


async def _audit_if_operator(
    session: Session, action: str, principal: Principal, execution_id: str, detail: dict[str, object] | None = None
) -> None:
    """The ledger and an execution's own requester perform these actions too, and those are not audited."""
    if principal.has_any_grant(("operator",)):
        await record_execution_action(session, action, principal, execution_id, detail)


async def _record_cancellation(session: Session, execution_id: str, cancelled_by: str, error: Failure) -> None:
    await queries.executions.cancel_execution(session, id=execution_id, error=error.model_dump_json())
    await record_event(session, execution_id, "execution.cancelled", {"by": cancelled_by, "message": error.message})


def _check_if_busy_policy(
    request: ExecutionRequest, unfinished_turns: list[queries.executions.UnfinishedTurnRow]
) -> None:
    if unfinished_turns and request.if_busy == "reject":
        raise Conflict(
            f"This conversation is busy with execution {unfinished_turns[0].id}. Wait until it ends, or cancel it."
        )
    for turn in unfinished_turns:
        if turn.requested_by != request.requested_by and not request.can_cancel_others:
            raise Forbidden(f"Execution {turn.id} has another requester. Cancelling it needs the role operator.")


async def _cancel_unfinished_turns(
    session: Session, unfinished_turns: list[queries.executions.UnfinishedTurnRow], request: ExecutionRequest
) -> dict[str, str | None]:
    """Cancel the turns that are still unfinished once they are locked, and return the orchestrator of each.

    A turn that may have applied an effect is not cancelled, because the conversation's state would omit that effect,
    and a later turn could request it again.
    """
    owners, requesters = {}, {turn.id: turn.requested_by for turn in unfinished_turns}
    for execution_id in sorted(requesters):
        execution = await lock_execution(session, execution_id)
        receipts = [
            call_service.parse_receipt(row.receipt, row.id)
            for row in await queries.executions.list_receipts(session, id=execution_id)
        ]
        if execution_states.accepts_trigger("cancel", execution.status) and not any(
            receipt.may_have_side_effects for receipt in receipts
        ):
            message = f"Cancelled by {request.requested_by}, for execution {request.id}."
            await _record_cancellation(
                session, execution_id, request.requested_by, Failure(category="cancelled", message=message)
            )
            owners[execution_id] = execution.owner
            if requesters[execution_id] != request.requested_by:  # Only an operator may cancel this turn.
                operator = Principal(name=request.requested_by, roles=("operator",), via=request.requested_via)
                await record_execution_action(session, "cancel", operator, execution_id, {"replaced_by": request.id})
    return owners


async def _cancel_children_and_undo(
    session: Session, execution_id: str, execution: queries.executions.LockedExecutionRow
) -> list[call_service.StoredCall]:
    """Orphan the children of an execution that cannot be retried, and open its next undo.

    A failure with nothing to undo is not final: the children continue, and a retry reattaches to them.
    """
    needs_undo = execution.undoes and execution.status in ("failed", "cancelled")
    is_final = execution.status == "cancelled" or execution.orphaned
    # The first undo waits for every child to end, so no child remains once an undo has been opened.
    if not execution.undoing and (
        is_final
        or (needs_undo and (await queries.undo.check_pending_undo(session, id=execution_id))[0].has_pending_undo)
    ):
        await queries.child_executions.orphan_children(session, id=execution_id)
    return await open_next_undo(session, execution_id, execution) if needs_undo else []


async def _check_retry(
    session: Session, execution_id: str, execution: queries.executions.LockedExecutionRow
) -> list[str]:
    """Return the ids of the calls to reopen, or raise `Conflict` if the execution cannot be retried."""
    if execution.orphaned:
        raise Conflict(
            f"The parent of {execution_id} has ended permanently, so it can't be retried. Start a new execution."
        )
    if not execution_states.accepts_trigger("retry", execution.status, has_attention=bool(execution.attention)):
        if execution.status == "cancelled":
            raise Conflict(f"Execution {execution_id} was cancelled, which is final.")
        raise Conflict(
            f"Execution {execution_id} hasn't failed, and its orchestrator hasn't stopped it. "
            f"`recibo show {execution_id}` prints the next step."
        )
    if execution.attention:
        return []
    if execution.turn is None:
        raise Conflict(f"Execution {execution_id} is a single call. Send it again under a new Idempotency-Key.")
    if execution.followed:
        raise Conflict(f"Execution {execution_id} is not the latest of its conversation.")
    if execution.undoing:
        raise Conflict(
            f"Execution {execution_id} has undone effects, so it can't be retried. Release any business key that "
            f"they still hold (`recibo show {execution_id}` lists them), then start a new execution."
        )
    if execution.superseded:
        raise Conflict(f"Execution {execution_id} was forked, and a retry could repeat the fork's effects.")
    if execution.parent and not await queries.child_executions.find_open_call(session, call_id=execution.parent):
        parent = get_execution_id(execution.parent)
        raise Conflict(
            f"The parent of {execution_id} has received its failure. Retry the parent: recibo retry {parent}"
        )
    assert execution.error is not None  # Every failed execution with a graph has one.
    causes = list(Failure.model_validate_json(execution.error).calls)
    return [call.id for call in await queries.executions.list_calls_to_reopen(session, id=execution_id, causes=causes)]

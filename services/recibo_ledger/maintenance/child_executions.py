"""Starts the child execution of each `run_flow` call, and records the child's outcome in the call."""

import contextlib

from pydantic_core import from_json

from recibo_contracts import limits
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, Failure, NotFound
from recibo_contracts.ids import generate_execution_id, get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import encode_rows
from recibo_platform.encryption.keyring import Damaged, MissingKey
from recibo_platform.engine.calls.call_service import CallService, StoredCall, save_calls
from recibo_platform.engine.executions.execution_service import FIRST_TURN_COLUMNS, ExecutionRequest, ExecutionService
from recibo_platform.observability.tracing import TraceContext

_MAX_BATCH_BYTES = 8 * limits.MIB


class ChildExecutions:
    def __init__(self, call_service: CallService, execution_service: ExecutionService) -> None:
        self._call_service = call_service
        self._database = call_service.database
        self._execution_service = execution_service

    async def update_child_calls(self, calls: list[StoredCall]) -> None:
        """Start or check the child of each call, up to `_MAX_BATCH_BYTES` of payloads. The other calls stay due."""
        pending_starts: dict[str, tuple[StoredCall, ExecutionRequest]] = {}
        batch_bytes = 0
        for call in calls:
            try:
                if call.receipt.child:
                    await self._apply_child_outcome(call, call.receipt.child)
                elif request := await self._build_start_request(call):
                    pending_starts[request.id] = call, request
                    batch_bytes += len(request.input)
            except MissingKey:
                continue  # The call stays due, so that a replica that has the key can process it.
            except Damaged as error:
                state_machine.fail_call(call, "invalid_output", str(error))
            if (batch_bytes := batch_bytes + len(call.output or b"")) > _MAX_BATCH_BYTES:
                break
        await self._call_service.save_if_version_matches(*calls)
        if pending_starts:
            await self._start_children(pending_starts)

    async def _build_start_request(self, call: StoredCall) -> ExecutionRequest | None:
        receipt = call.receipt
        (row,) = await queries.child_executions.get_child_request(self._database, id=receipt.id)
        labels = from_json(row.labels) | (receipt.labels or {})
        if row.depth >= limits.MAX_CHILD_DEPTH:
            state_machine.fail_call(call, "limit", f"Child executions may be nested {limits.MAX_CHILD_DEPTH} deep.")
            return None
        trace = TraceContext(receipt.traceparent, receipt.tracestate)
        return ExecutionRequest(
            generate_execution_id(),
            receipt.name,
            None,
            row.input,
            labels,
            call.requester,
            None,
            None,
            trace,
            row.priority,
            requested_via=row.requested_via,
            requester_display_name=row.requester_display_name,
            tenant=row.tenant,
            ancestor_flows=row.ancestor_flows,
        )

    async def _start_children(self, pending_starts: dict[str, tuple[StoredCall, ExecutionRequest]]) -> None:
        """Insert each child in the transaction that saves its id in the call, so that a call has at most one child."""
        for child_id, (call, _) in pending_starts.items():
            state_machine.start_child(call, child_id)
        async with self._database.transaction() as session:
            await save_calls(session, [call for call, _ in pending_starts.values()])
            requests = [request for call, request in pending_starts.values() if call.saved_row]
            await self._execution_service.insert_executions(session, requests, FIRST_TURN_COLUMNS)
            links = [{"id": request.id, "call": pending_starts[request.id][0].receipt.id} for request in requests]
            await queries.child_executions.link_children_to_parents(session, children=encode_rows(links))
        await self._execution_service.notify_started(requests)

    async def _apply_child_outcome(self, call: StoredCall, child_id: str) -> None:
        if call.receipt.needs_child_retry:
            with contextlib.suppress(Conflict, NotFound):  # The call then fails again with the child's error.
                await self._execution_service.retry_execution(
                    child_id, Principal(name=get_execution_id(call.receipt.id), roles=()), False
                )
        rows = await queries.child_executions.get_child_outcome(self._database, id=child_id)
        if not rows:
            state_machine.update_child_call(
                call,
                None,
                Failure(category="cancelled", message=f"The child execution {child_id} is no longer stored."),
            )
        elif not rows[0].is_finished:
            state_machine.update_child_call(call, None, None)
        else:
            error = Failure.model_validate_json(rows[0].error) if rows[0].error else None
            state_machine.update_child_call(call, rows[0].output, error)

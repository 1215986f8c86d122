"""Starts executions, direct calls and forks, at most once for each idempotency key."""

import json
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic_core import from_json

from recibo_api.auth.access_control import authorize_execution, get_scope, list_visible_flows, require_flow_role
from recibo_api.auth.roles import OPERATOR_ROLES, STARTER_ROLES, get_effective_principal
from recibo_api.operations.admission_control import AdmissionController
from recibo_api.operations.fork_changes import validate_fork_input, validate_state_fields
from recibo_api.operations.input_validation import INPUT_CODEC, FlowInputValidator, encode_caller_context
from recibo_api.readers.execution_reader import ExecutionReader
from recibo_api.readers.long_poll import LongPollRegistry
from recibo_contracts import http, messages
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.attempts import estimate_input_memory
from recibo_contracts.calls.models import INTEGRATION_ROLE, Call, Principal, Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Forbidden, InvalidPayload, NotFound, Unavailable
from recibo_contracts.ids import compute_call_id, generate_execution_id, hash_parts, suggest_name
from recibo_contracts.run_config import RunConfig
from recibo_contracts.tenants import qualify_key
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.queries.executions import InsertedExecutionRow
from recibo_platform.engine.calls.batch_commit import NewCall
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.executions.execution_service import (
    ExecutionRequest,
    ExecutionService,
    Overloaded,
    export_start_span,
)
from recibo_platform.engine.executions.forks import fork_execution
from recibo_platform.engine.executions.request_digests import compute_request_digest
from recibo_platform.engine.read_models import format_trace_url
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.observability import tracing
from recibo_platform.observability.tracing import TraceContext

_PRIORITY_ROLES = (*OPERATOR_ROLES, INTEGRATION_ROLE)


@dataclass(frozen=True, slots=True)
class RequestMetadata:
    """The parts of a start request that are not in its `/v1` body."""

    principal: Principal
    idempotency_key: str | None
    parent_trace: TraceContext | None
    run_config: RunConfig | None = None
    scope: AccessScope | None = None
    """The scope that `authorize` granted. By default it is the requester's own."""
    quoted_key: str | None = None
    """The header from which `idempotency_key` was unquoted. Release 0.1.0 stored such a key with its quotes."""


class Submission(NamedTuple):
    request: ExecutionRequest
    execution_id: str
    row: InsertedExecutionRow | None
    """None if an earlier request with the same idempotency key created the execution."""


class ExecutionStarter:
    """Each method returns the new or existing object, and whether this request created it."""

    def __init__(
        self,
        *,
        workspace: Workspace,
        call_service: CallService,
        execution_service: ExecutionService,
        registry: SchemaRegistry,
        input_validator: FlowInputValidator,
        admission_controller: AdmissionController,
        execution_reader: ExecutionReader,
        long_polls: LongPollRegistry,
        trace_url: str | None,
    ) -> None:
        self._trace_url = trace_url
        self._workspace = workspace
        self._call_service = call_service
        self._execution_service = execution_service
        self._registry = registry
        self._input_validator = input_validator
        self._admission_controller = admission_controller
        self._reader = execution_reader
        self._long_polls = long_polls

    async def start_execution(
        self,
        flow: str,
        body: http.Start,
        metadata: RequestMetadata,
        wait_seconds: float = 0,
        execution_id: str | None = None,
    ) -> tuple[http.Execution, bool]:
        """Start `flow` and wait up to `wait_seconds` for its end. A new execution gets `execution_id`, if set."""
        execution_id = execution_id or generate_execution_id()
        with self._long_polls.register_waiter(execution_id, wait_seconds) as waiter:
            request, stored_id, row = await self.submit_execution(
                flow, body, metadata, execution_id, is_awaited=wait_seconds > 0
            )
            if row is None:
                return await self._reader.get_execution(stored_id, wait_seconds), False
            await waiter.wait()
        if (completed := waiter.completed_execution) and completed.has_valid_mac(row.start_token):
            return self._build_execution(request, row, completed), True
        try:
            return await self._reader.get_execution(request.id), True
        except Unavailable:
            # The execution is committed, so the caller must get its id although the database is now unavailable.
            return self._build_execution(request, row, None), True

    async def submit_execution(
        self,
        flow: str,
        body: http.Start,
        metadata: RequestMetadata,
        execution_id: str,
        *,
        is_awaited: bool,
        is_new_conversation: bool = False,
    ) -> Submission:
        """Start `flow`, and read nothing back. `ExecutionRequest` describes the two flags."""
        if flow not in (flows := list_visible_flows(metadata.principal, self._workspace.flows)):
            raise NotFound(f"There is no flow '{flow}'. {suggest_name(flow, flows)}")
        _authorize_start(flow, body, metadata.principal)
        turn = metadata.run_config.turn if metadata.run_config else None
        if turn and turn.kind == "input":
            body = await self._input_validator.remove_client_fields(flow, body)
        started_at, request = time.time(), await self._resolve_request(flow, body, metadata, execution_id)
        request.is_awaited, request.is_new_conversation = is_awaited, is_new_conversation
        try:
            request.editor = metadata.principal if turn and turn.is_edit else None
            if turn is None or turn.kind == "input":  # A command or an update doesn't have the input's schema.
                request = await self._input_validator.validate_request(request, body)
            row = await self._admission_controller.admit_request(
                flow, lambda: self._execution_service.start_execution(request)
            )
        except InvalidPayload, Overloaded:
            # A repeat of an accepted request succeeds, even if the schema or the backlog has changed since.
            if existing_id := await self._execution_service.find_by_idempotency_key(request):
                return Submission(request, existing_id, None)
            raise
        if row is None:
            return Submission(request, await self._get_existing_id(request), None)
        export_start_span(request, metadata.parent_trace, started_at)
        return Submission(request, execution_id, row)

    def _build_execution(
        self, request: ExecutionRequest, row: InsertedExecutionRow, completed: messages.CompletedExecution | None
    ) -> http.Execution:
        """Return the execution without reading it: as `completed` reports it, or else as it was inserted."""
        return http.Execution(
            execution_id=request.id,
            conversation_id=request.conversation_id or request.id,
            flow=request.flow,
            version=row.version if completed else None,
            status="completed" if completed else "queued",
            output=from_json(completed.output) if completed else None,
            labels=request.labels,
            priority=request.priority,
            streamed=self._execution_service.is_streamed(request),
            deadline=None if row.deadline is None else datetime.fromtimestamp(row.deadline, UTC),
            trace_id=request.trace.trace_id,
            trace_url=format_trace_url(self._trace_url, request.trace),
            tenant=request.tenant,
            requested_by=request.requested_by,
            requester_display_name=request.requester_display_name,
            requested_via=request.requested_via,
            created_at=datetime.fromtimestamp(row.created_at, UTC),
            ended_at=datetime.fromtimestamp(completed.ended_at, UTC) if completed else None,
        )

    async def start_call(
        self, name: str, body: http.StartCall, metadata: RequestMetadata, wait_seconds: float = 0
    ) -> tuple[http.CallRecord, bool]:
        """Start one delegation to the specialist `name`, and wait up to `wait_seconds` for it to settle."""
        if not list_visible_flows(metadata.principal, [flow := f"capability:{name}"]):
            raise NotFound(f"There is no specialist '{name}'.")
        _authorize_start(flow, body, metadata.principal)
        started_at, request = time.time(), await self._resolve_request(flow, body, metadata)
        existing_id = await self._execution_service.find_by_idempotency_key(request)
        if existing_id is None:
            request, new_call = await self._prepare_call(name, request, body.input)
            if await self._admission_controller.admit_request(
                request.flow, lambda: self._execution_service.start_call(request, new_call)
            ):
                export_start_span(request, metadata.parent_trace, started_at)
                return await self._reader.get_call(new_call.call.receipt.id, wait_seconds), True
            existing_id = await self._get_existing_id(request)
        return await self._reader.get_call(compute_call_id(existing_id), wait_seconds), False

    async def fork_execution(
        self, source_id: str, body: http.Fork, metadata: RequestMetadata, wait_seconds: float = 0
    ) -> tuple[http.Execution, bool]:
        """Fork the execution `source_id`, and wait up to `wait_seconds` for the fork's end."""
        await authorize_execution(self._call_service.database, metadata.principal, source_id, OPERATOR_ROLES)
        started_at = time.time()
        # The digest of a fork without changes is the one that release 0.1.0 stored.
        fields = {"checkpoint_id": body.checkpoint_id, "repeat_effects": body.repeat_effects}
        fields |= {name: getattr(body, name) for name in ("input", "state") if name in body.model_fields_set}
        request = await self._resolve_request(f"fork:{source_id}", http.StartCall(input=fields), metadata)
        is_created = False
        if not await self._execution_service.find_by_idempotency_key(request):
            input = await self._validate_fork_changes(source_id, body, request)
            is_created = await self._call_service.row_locks.run_request(
                source_id,
                lambda: fork_execution(self._call_service, self._execution_service, source_id, body, request, input),
            )
        if is_created:
            export_start_span(replace(request, flow="fork"), metadata.parent_trace, started_at)
        execution_id = request.id if is_created else await self._get_existing_id(request)
        return await self._reader.get_execution(execution_id, wait_seconds), is_created

    async def _validate_fork_changes(self, source_id: str, body: http.Fork, request: ExecutionRequest) -> bytes | None:
        """Return the fork's encoded input, or None if it keeps that of the source."""
        if not (body.has_input or body.state):
            return None
        database, source = self._call_service.database, await self._reader.get_execution(source_id)
        if body.has_input:
            return await validate_fork_input(database, self._input_validator, source, body, request)
        await validate_state_fields(database, self._input_validator, source, body)
        return None

    async def _resolve_request(
        self, flow: str, body: http.StartCall, metadata: RequestMetadata, execution_id: str | None = None
    ) -> ExecutionRequest:
        """Build the request. It has the quoted key if an execution is stored under that key."""
        if metadata.quoted_key:
            request = _build_request(flow, body, replace(metadata, idempotency_key=metadata.quoted_key), execution_id)
            if await self._execution_service.find_by_idempotency_key(request):
                return request
        return _build_request(flow, body, metadata, execution_id)

    async def _get_existing_id(self, request: ExecutionRequest) -> str:
        existing_id = await self._execution_service.find_by_idempotency_key(request)
        if existing_id is None:
            raise Unavailable("The execution was not stored. Send the request again.")
        return existing_id

    async def _prepare_call(self, name: str, request: ExecutionRequest, input: Any) -> tuple[ExecutionRequest, NewCall]:
        """Return `request` with its validated input, and the call to store with it."""
        if name in self._workspace.effects:
            raise NotFound(f"'{name}' is an effect. Only a flow can perform it.")
        if name not in self._workspace.specialists:
            raise NotFound(f"There is no specialist '{name}'. {suggest_name(name, self._workspace.specialists)}")
        if any(tool.uses_ledger for tool in self._workspace.list_tools(name)):
            raise NotFound(f"The agent '{name}' has tools that make ledger calls. Only a flow can call it.")
        if self._workspace.specialists[name].effects:
            raise NotFound(f"The specialist '{name}' has `effects`. Only a flow can call it.")
        rows = await queries.registry.get_capability(self._call_service.database, name=name)
        if not rows:
            raise Unavailable(f"No worker has served '{name}' yet. Start one: recibo serve worker {name}")
        capability = rows[0]
        validator = await self._registry.load_validator(capability.input_schema)
        if (validated_input := validator.validate_input(input, f"The input of '{name}'")) is not input:
            request = replace(request, input=INPUT_CODEC.encode(validated_input))
        receipt = Receipt(
            compute_call_id(request.id),
            "delegation",
            name,
            request.stored_conversation_id,
            request.trace.traceparent,
            messages.WorkerPolicy.model_validate_json(capability.worker_policy).policy,
            request.trace.tracestate,
            schema=capability.output_schema,
            input_memory_bytes=estimate_input_memory(request.input),
        )
        state_machine.initialize_call(call := Call(receipt))
        return request, NewCall(call, request.input, queue_window=self._workspace.specialists[name].queue_window_size)


def _authorize_start(flow: str, body: http.StartCall, principal: Principal) -> None:
    """Raise `Forbidden` unless the roles of `principal` for `flow` allow `body`."""
    require_flow_role(get_effective_principal(principal, body), STARTER_ROLES, flow)
    if body.priority > 0 and not principal.resolve_roles((flow,)).has_any_role(_PRIORITY_ROLES):
        raise Forbidden(
            f"`priority` is {body.priority}, but a value above 0 needs the role {' or '.join(_PRIORITY_ROLES)}, "
            f"which {principal.name} lacks."
        )


def compute_request_key(principal: Principal, flow: str, idempotency_key: str) -> str:
    """Return the stored form of an idempotency key, which is unique for each tenant, principal and flow."""
    return qualify_key(principal.tenant, hash_parts(principal.name, flow, idempotency_key))


def _build_request(
    flow: str, body: http.StartCall, metadata: RequestMetadata, execution_id: str | None = None
) -> ExecutionRequest:
    principal, key = metadata.principal, metadata.idempotency_key
    canonical_body = key and json.dumps(
        [body.input, body.model_dump(mode="json", exclude={"input", "stream"}, exclude_defaults=True)], sort_keys=True
    )
    requester = get_effective_principal(principal, body)
    context = body.context if isinstance(body, http.Start) else {}
    request = ExecutionRequest(
        execution_id or generate_execution_id(),
        flow,
        body.conversation_id,
        INPUT_CODEC.encode(body.input),
        body.labels,
        requester.name,
        key and compute_request_key(principal, flow, key),
        canonical_body and compute_request_digest(canonical_body, body.input, context),
        tracing.start_trace(metadata.parent_trace),
        body.priority,
        requested_via=requester.via,
        scope=metadata.scope or get_scope(requester, STARTER_ROLES),
        tenant=principal.tenant,
        requester_display_name=requester.display_name,
        requester_alternate_name=requester.alternate_name,
    )
    if isinstance(body, http.Start):
        principal = principal.resolve_roles((flow,))
        request.start_at = body.start_at.timestamp() if body.start_at else None
        request.delay, request.deadline = body.delay, body.deadline
        request.context, request.stream = encode_caller_context(body, principal, metadata.run_config), body.stream
        request.if_busy, request.can_cancel_others = body.if_busy, principal.has_any_role(OPERATOR_ROLES)
    return request

"""Validates a flow's input before anything is stored.

The API imports no user code. Orchestrators register each flow's JSON Schema, and run its custom validators on request.
"""

import contextlib
import functools
from dataclasses import replace
from typing import Any

from recibo_api.auth.project_user import ProjectUser
from recibo_api.readers.flow_cache import FlowCache
from recibo_contracts import http, limits, messages
from recibo_contracts.calls.models import INTEGRATION_ROLE, Principal
from recibo_contracts.errors import Forbidden, InvalidPayload, LimitExceeded, Unavailable
from recibo_contracts.run_config import RunConfig
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.exact_json import encode_exactly
from recibo_platform.database import queries
from recibo_platform.engine.executions.execution_service import ExecutionRequest
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus

MAX_CONTEXT_BYTES = 64 * 1024
INPUT_CODEC: Codec[Any] = Codec(Any, "The input")
_CONTEXT_CODEC: Codec[messages.CallerContext] = Codec(messages.CallerContext, "The context")
# This timeout applies to a busy orchestrator. If no orchestrator is subscribed, NATS fails the request immediately.
_VALIDATION_TIMEOUT_SECONDS = 5.0
_CLIENT_FIELDS = frozenset({"tools", "copilotkit", "ag-ui"})
"""`@ag-ui/langgraph` adds these to a run's input, because LangGraph ignores a field that the graph doesn't declare."""


def encode_caller_context(body: http.Start, principal: Principal, run_config: RunConfig | None = None) -> bytes:
    """Return the stored form of the graph's context and config.

    With `on_behalf_of` it has no roles, because an integration's roles are not those of the principal that it names.
    """
    if body.context and not principal.has_any_role((INTEGRATION_ROLE,)):
        raise Forbidden(
            f"A graph trusts its context, so passing `context` needs the role {INTEGRATION_ROLE}, "
            f"which {principal.name} lacks."
        )
    roles = () if body.on_behalf_of else principal.roles
    user = principal.user if isinstance(principal, ProjectUser) and not body.on_behalf_of else None
    if not (body.context or run_config or user):
        return _encode_empty_context(roles)
    return _encode_context(
        messages.CallerContext(roles=roles, fields=body.context, format=2, config=run_config, user=user)
    )


@functools.lru_cache(maxsize=256)
def _encode_empty_context(roles: tuple[str, ...]) -> bytes:
    return _encode_context(messages.CallerContext(roles=roles, format=2))


def _encode_context(context: messages.CallerContext) -> bytes:
    def encode_with_values(values: dict[str, Any]) -> bytes:
        config = context.config and context.config.model_copy(update={"configurable": values["configurable"]})
        return _CONTEXT_CODEC.encode(context.model_copy(update={"fields": values["fields"], "config": config}))

    configurable = context.config.configurable if context.config else {}
    data = encode_exactly({"fields": context.fields, "configurable": configurable}, encode_with_values)
    if len(data) > MAX_CONTEXT_BYTES:
        raise LimitExceeded(f"The context is {len(data):,} bytes; the limit is {MAX_CONTEXT_BYTES:,}.")
    return data


class FlowInputValidator:
    def __init__(self, bus: MessageBus, registry: SchemaRegistry, flow_cache: FlowCache) -> None:
        self._bus = bus
        self._registry = registry
        self._flow_cache = flow_cache

    async def remove_client_fields(self, flow: str, body: http.Start) -> http.Start:
        """Return `body` without those of `_CLIENT_FIELDS` that the flow's input schema would reject."""
        if not isinstance(body.input, dict) or _CLIENT_FIELDS.isdisjoint(body.input):
            return body
        if self._flow_cache.get_flow(flow) is None:
            await self._flow_cache.refresh_flows()
        schema = await self._flow_cache.get_input_schema(flow) or {}
        if schema.get("additionalProperties") is not False:
            return body
        undeclared_fields = _CLIENT_FIELDS.difference(schema.get("properties", ()))
        input = {name: value for name, value in body.input.items() if name not in undeclared_fields}
        return body.model_copy(update={"input": input})

    async def validate_request(self, request: ExecutionRequest, body: http.Start) -> ExecutionRequest:
        """Return `request` with its input encoded at full decimal precision, or raise `InvalidPayload`."""
        try:
            validated_input = await self._validate_against_schema(request.flow, body.input)
        except Unavailable, InvalidPayload:
            await self._flow_cache.refresh_flows()  # An orchestrator may have just registered a new schema.
            validated_input = await self._validate_against_schema(request.flow, body.input)
        if validated_input is not body.input:
            request = replace(request, input=INPUT_CODEC.encode(validated_input))
        needs_orchestrator = self._get_flow(request.flow).has_custom_validators or body.context
        if needs_orchestrator and len(request.input) <= limits.MAX_INLINE_BYTES:
            # If no orchestrator responds, the execution is accepted, and fails at its start if the input is invalid.
            with contextlib.suppress(Unavailable):
                await self._validate_in_orchestrator(request)
        return request

    async def list_input_fields(self, flow: str) -> list[str]:
        """Return the top-level fields that the flow's input schema declares."""
        return list((await self._flow_cache.get_input_schema(flow) or {}).get("properties", ()))

    def _get_flow(self, name: str) -> queries.registry.FlowRow:
        if (flow := self._flow_cache.get_flow(name)) is None:
            raise Unavailable(f"No orchestrator has loaded the flow '{name}' yet. Start one: recibo serve orchestrator")
        return flow

    async def _validate_against_schema(self, flow: str, input: Any) -> Any:
        validator = await self._registry.load_validator(self._get_flow(flow).input_schema)
        return validator.validate_input(input, f"The input of '{flow}'")

    async def _validate_in_orchestrator(self, request: ExecutionRequest) -> None:
        context = _CONTEXT_CODEC.decode(request.context or b"{}").model_copy(update={"user": None})
        message = messages.InputValidationRequest(
            v=messages.SCHEMA_VERSION, input=request.input.decode(), caller=request.requested_by, context=context
        )
        response = await self._bus.request(
            self._bus.subjects.get_validation_subject(request.flow),
            encode_message(message),
            messages.InputValidationResponse,
            _VALIDATION_TIMEOUT_SECONDS,
        )
        if response.error_message:
            raise InvalidPayload(response.error_message).with_problem_members(fields=list(response.invalid_fields))

"""Builds the receipt of a requested call, for an orchestrator's calls and a specialist's nested calls alike."""

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.calls.attempts import estimate_input_memory
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import Receipt
from recibo_contracts.ids import hash_parts
from recibo_contracts.tenants import get_tenant, qualify_key
from recibo_platform.observability.tracing import TraceContext

STORAGE_FORMAT = 2


def build_receipt(
    call_id: str, request: CallRequest, conversation_id: str, node: str | None, trace: TraceContext
) -> Receipt:
    needs_input_digest = request.key or (request.kind != "question" and request.policy.roles)
    format_1_identity = request.format_1_identity or request.identity
    lists_effects = request.nested_rules and request.nested_rules.lists_effects
    return Receipt(
        call_id,
        request.kind,
        request.name,
        conversation_id,
        trace.traceparent,
        request.policy,
        trace.tracestate,
        node=node,
        schema=request.schema.digest if request.schema else None,
        key=request.key and qualify_key(get_tenant(conversation_id), request.key),
        input_digest=(format_1_identity if request.key else hash_parts(request.input)) if needs_input_digest else None,
        input_identity=request.identity if KIND_TRAITS[request.kind].has_side_effects or lists_effects else None,
        key_schema=request.key_schema.digest if request.key_schema else None,
        input_memory_bytes=estimate_input_memory(request.input),
        undo=request.undo,
        labels=request.labels,
        has_output_validation=request.has_output_validation or None,
        repeatable=request.repeatable or None,
        from_model=request.from_model or None,
        nested_rules=request.nested_rules,
        format=STORAGE_FORMAT,
    )

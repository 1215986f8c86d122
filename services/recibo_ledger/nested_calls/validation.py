"""Checks a specialist's request, which the ledger does not trust, and builds its receipt."""

import json
from typing import NamedTuple

from pydantic_core import from_json

from recibo._internal.interceptor_chain import apply_nested_rules
from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.calls.models import Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import UsageError, describe_error
from recibo_contracts.ids import get_span_id
from recibo_contracts.nested_calls import NestedCall
from recibo_contracts.serialization.codec import SchemaDocument, may_nest_too_deep, reject_lossy_value
from recibo_platform.engine.calls.new_receipts import build_receipt
from recibo_platform.observability.tracing import TraceContext


class NewNestedCall(NamedTuple):
    receipt: Receipt
    schemas: list[SchemaDocument]
    """The schemas to which the receipt refers."""
    editable_schema_digest: str | None
    evidence: bytes | None


def check_effects_listed(workspace: Workspace, specialist: str, nested: NestedCall) -> None:
    """Raise `UsageError` unless the entry of `specialist` lists the effect and its undo."""
    if nested.kind == "question" and (nested.name != "ask" or nested.undo or nested.key):
        raise UsageError(f"A question must have the name 'ask' and no undo or business key, unlike '{nested.name}'.")
    entry = workspace.specialists.get(specialist)
    for name in [nested.name, *([nested.undo.name] if nested.undo else [])] if nested.kind == "effect" else []:
        if entry is None or name not in entry.effects:
            raise UsageError(
                f"The specialist '{specialist}' may not request the effect '{name}'. "
                f"Add it to `specialists.{specialist}.effects` in recibo.yaml."
            )


def build_nested_call(
    workspace: Workspace, parent: Receipt, nested: NestedCall, input: bytes, evidence: bytes | None = None
) -> NewNestedCall:
    """Return the receipt of `nested`, under the policies that were active at its delegation.

    Raises:
        CallFailed: A policy forbids the effect.
        UsageError: The request is invalid.
    """
    try:
        _validate_json(input, "The input")
        _validate_json(evidence or b"null", "The evidence")
        output_schema, input_schema = _parse_schema(nested.output_schema), _parse_schema(nested.input_schema or "{}")
        undo_schemas = [_parse_schema(text) for text in nested.undo_schemas]
    except ValueError as error:
        raise UsageError(f"The request for '{nested.name}' is invalid: {describe_error(error)}") from None
    if (undo := nested.undo) and {undo.output_schema, undo.input_schema} - {None, *(s.digest for s in undo_schemas)}:
        raise UsageError(f"The request for '{nested.name}' lacks a schema of its undo '{undo.name}'.")
    entry = workspace.effects.get(nested.name)
    request = CallRequest(
        nested.kind,
        nested.name,
        input,
        nested.identity,
        nested.policy,
        output_schema,
        nested.key,
        nested.undo,
        format_1_identity=nested.format_1_identity,
        repeatable=nested.kind == "effect" and (nested.repeatable or bool(entry and entry.repeatable)),
        from_model=nested.from_model,
    )
    if nested.kind == "effect" and parent.nested_rules:
        apply_nested_rules(request, parent.nested_rules)
    call_id = nested.compute_id(parent.id)
    trace = TraceContext(parent.traceparent, parent.tracestate).with_span_id(get_span_id(call_id))
    receipt = build_receipt(call_id, request, parent.conversation_id, parent.node, trace)
    receipt.parent_call_id = parent.id
    receipt.tool_name, receipt.tool_call_id = nested.tool_name, nested.tool_call_id
    if nested.key and nested.format_1_identity not in (None, nested.identity):
        receipt.key_schema = input_schema.digest
    is_editable = request.policy.rule and request.policy.rule.editable
    return NewNestedCall(
        receipt, [output_schema, input_schema, *undo_schemas], input_schema.digest if is_editable else None, evidence
    )


def _validate_json(data: bytes, description: str) -> None:
    value = from_json(data, allow_inf_nan=False)
    if may_nest_too_deep(data):
        reject_lossy_value(value, description)


def _parse_schema(text: str) -> SchemaDocument:
    if not isinstance(schema := json.loads(text), dict):
        raise ValueError("a schema is not a JSON object")
    return SchemaDocument.from_dict(schema)

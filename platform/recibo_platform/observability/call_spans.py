"""Exports the span of a call, and the node and tool spans that enclose it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import assert_never

from opentelemetry.trace import SpanKind

from recibo._internal.span_attributes import build_tool_call_attributes
from recibo_contracts.calls.models import CallKind, EnclosingSpan, Receipt
from recibo_contracts.ids import get_execution_id, get_span_id
from recibo_contracts.messages import CallResult
from recibo_platform.observability import tracing


def build_messaging_attributes(operation: str, operation_type: str, name: str, call_id: str) -> dict[str, str]:
    """Return the messaging attributes for sending or processing the call `call_id` of the worker `name`."""
    return {
        "messaging.system.name": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation_type,
        "messaging.destination.name": name,
        "messaging.message.id": call_id,
    }


def export_call_span(
    trace: tracing.TraceContext,
    call_id: str,
    call: Receipt | CallResult,
    enclosing_spans: Sequence[EnclosingSpan] | None,
    time_range: tuple[float, float],
    attributes: Mapping[str, str],
) -> None:
    """Export the span of `call`, unless calls of its kind have none.

    Its parent is its delegation, or the innermost of `enclosing_spans`, or else `trace`.
    """
    if (verb := _get_span_verb(call.kind)) is None:
        return
    is_message = call.kind in ("delegation", "effect")
    attributes = {**attributes, "delegation_id": call_id, "agent_id": call.name}
    if is_message:
        attributes |= build_messaging_attributes(verb, "send", call.name, call_id)
    parent = trace.with_span_id(enclosing_spans[-1].id) if enclosing_spans else trace
    if call.parent_call_id:  # The tool's span can't be the parent, because a killed worker never exports it.
        parent = trace.with_span_id(get_span_id(call.parent_call_id))
        attributes["recibo.parent_call.id"] = call.parent_call_id
    if call.tool_name:
        attributes |= build_tool_call_attributes(call.tool_name, call.tool_call_id)
    tracing.export_span(
        f"{verb} {call.name}",
        SpanKind.PRODUCER if is_message else SpanKind.INTERNAL,
        trace.with_span_id(get_span_id(call_id)),
        parent,
        time_range,
        attributes,
        call.error.category if call.error else None,
    )


def export_enclosing_span(
    trace: tracing.TraceContext,
    span: EnclosingSpan,
    ended_at: float,
    attributes: Mapping[str, str],
    error: str | None = None,
) -> None:
    """Export `span` in `trace`, with `attributes` in addition to its own. `ended_at` is in Unix seconds."""
    tracing.export_span(
        span.name,
        SpanKind.INTERNAL,
        trace.with_span_id(span.id),
        trace.with_span_id(span.parent_id),
        (span.started_at, max(span.started_at, ended_at)),
        {**attributes, **span.attributes},
        error,
    )


def export_unfinished_spans(
    calls: Iterable[tuple[Receipt, tuple[float, float]]], *, includes_enclosing_spans: bool
) -> None:
    """Export the spans of the calls that were open when their execution ended, which no orchestrator will load.

    Args:
        calls: Each call's receipt, and the start and end times of its span in Unix seconds.
        includes_enclosing_spans: Whether to export the spans of the nodes and tools that waited for the calls.
    """
    exported_ids: set[str] = set()
    for receipt, (opened_at, ended_at) in calls:
        trace = tracing.TraceContext(receipt.traceparent, receipt.tracestate)
        if not ((receipt.enclosing_spans or receipt.parent_call_id) and tracing.is_exported(trace)):
            continue
        attributes = {"conversation_id": receipt.conversation_id, "execution_id": get_execution_id(receipt.id)}
        export_call_span(trace, receipt.id, receipt, receipt.enclosing_spans, (opened_at, ended_at), attributes)
        for span in (receipt.enclosing_spans or ()) if includes_enclosing_spans else ():
            if span.id not in exported_ids:
                exported_ids.add(span.id)
                export_enclosing_span(trace, span, ended_at, attributes | {"outcome": "cancelled"})


def _get_span_verb(kind: CallKind) -> str | None:
    """Return the first word of the span name for a call of `kind`, or None if such a call has no span."""
    match kind:
        case "delegation":
            return "delegate"
        case "effect":
            return "perform"
        case "question":
            return "ask"
        case "signal":
            return "wait_for"
        case "timer":
            return "sleep"
        case "child":
            return "run_flow"
        case "record":
            return None
        case _:
            assert_never(kind)

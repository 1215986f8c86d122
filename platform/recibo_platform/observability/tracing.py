"""Distributed tracing. The standard OpenTelemetry environment variables select the exporter.

Without an exporter, trace contexts are still propagated. Spans contain ids, names and outcomes. They never contain
error messages, and contain prompts and tool arguments only if content capture is enabled.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.trace import SpanKind
lazy from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
lazy from opentelemetry.exporter.zipkin.json import ZipkinExporter
lazy from opentelemetry.sdk.resources import Resource
lazy from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
lazy from opentelemetry.sdk.trace.export import BatchSpanProcessor
lazy from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from recibo._internal.span_content import is_capture_enabled

_TRACEPARENT_PATTERN = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?P<ids>(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})"
    r"(?P<extension>-.*)?"
)
_TRACESTATE_PATTERN = re.compile(r"[ -~\t]+")
_MAX_TRACESTATE_LENGTH = 512
_MAX_TRACESTATE_ENTRIES = 32
_LONG_TRACESTATE_ENTRY_LENGTH = 128
EXPORT_DELAY_MS = 250

_exporter: _Exporter | None = None


def _truncate_tracestate(header: str) -> str | None:
    """Remove whole entries until `header` fits: first the long ones, then the oldest, as W3C Trace Context requires."""
    entries = [entry for entry in map(str.strip, header.split(",")) if entry][:_MAX_TRACESTATE_ENTRIES]
    while len(state := ",".join(entries)) > _MAX_TRACESTATE_LENGTH:
        long_indexes = [index for index, entry in enumerate(entries) if len(entry) > _LONG_TRACESTATE_ENTRY_LENGTH]
        del entries[long_indexes[-1] if long_indexes else -1]
    return state or None


class TraceContext(NamedTuple):
    """A W3C trace context, in the form in which it is stored and transmitted."""

    traceparent: str
    tracestate: str | None = None

    @classmethod
    def from_headers(cls, headers: Mapping[str, str]) -> TraceContext | None:
        """Return the context in `headers`, or None if `traceparent` is missing or invalid."""
        parent, state = headers.get("traceparent", ""), headers.get("tracestate", "")
        if not (match := _TRACEPARENT_PATTERN.fullmatch(parent)) or (match["version"] == "00" and match["extension"]):
            return None
        if match["version"] != "00":  # Of a later version, only the ids and the sampled flag have a known meaning.
            parent = f"00-{match['ids']}-0{int(match['flags'], 16) & 1}"
        return cls(parent, _truncate_tracestate(state) if _TRACESTATE_PATTERN.fullmatch(state) else None)

    @property
    def trace_id(self) -> str:
        return self.traceparent[3:35]

    @property
    def span_id(self) -> str:
        return self.traceparent[36:52]

    @property
    def is_sampled(self) -> bool:
        return bool(int(self.traceparent[53:], 16) & 1)

    def with_span_id(self, span_id: str | None = None) -> TraceContext:
        """Return a context in the same trace with `span_id`, or with a random span id by default."""
        return TraceContext(
            f"{self.traceparent[:36]}{span_id or os.urandom(8).hex()}{self.traceparent[52:]}", self.tracestate
        )

    def to_span_context(self) -> trace.SpanContext:
        state = trace.TraceState.from_header([self.tracestate]) if self.tracestate else None
        flags = trace.TraceFlags(int(self.traceparent[53:], 16))
        return trace.SpanContext(int(self.trace_id, 16), int(self.span_id, 16), False, flags, state)


def start_trace(incoming: TraceContext | None) -> TraceContext:
    """Return the context of an execution's root span, in the `incoming` trace if any. Apply the sampler to it."""
    context = (
        incoming.with_span_id() if incoming else TraceContext(f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01")
    )
    if _exporter is None:
        return context
    parent = trace.set_span_in_context(trace.NonRecordingSpan(incoming.to_span_context())) if incoming else None
    decision: Any = _exporter.sampler.should_sample(parent, int(context.trace_id, 16), "start").decision
    return TraceContext(context.traceparent[:53] + ("01" if decision.is_sampled() else "00"), context.tracestate)


def is_exported(context: TraceContext) -> bool:
    return _exporter is not None and context.is_sampled


def export_span(
    name: str,
    kind: SpanKind,
    context: TraceContext,
    parent: TraceContext | None,
    time_range: tuple[float, float],
    attributes: dict[str, Any],
    error: str | None = None,
) -> None:
    """Export a completed span. It may have started in another process, so a span can outlive a crash.

    Args:
        name: The span name.
        kind: The span kind.
        context: The span's own context.
        parent: The parent span's context, or None for a root span.
        time_range: The start and end times, in Unix seconds.
        attributes: The span attributes, which must include `conversation_id`.
        error: The status description and `error.type`, if the operation failed.
    """
    if _exporter is not None and context.is_sampled:
        attributes = attributes | {"gen_ai.conversation.id": attributes["conversation_id"]}
        if error:
            attributes["error.type"] = error
        _exporter.export_span(name, kind, context, parent, time_range, attributes, error)


def use_parent_span(context: TraceContext) -> contextlib.AbstractContextManager[object]:
    """Make `context` the parent of the spans that user code starts."""
    return trace.use_span(
        trace.NonRecordingSpan(context.to_span_context()), record_exception=False, set_status_on_exception=False
    )


class _Exporter:
    def __init__(self, service: str, exporter: Any) -> None:
        self._scope = InstrumentationScope("recibo")
        self._resource = Resource.create({} if os.environ.get("OTEL_SERVICE_NAME") else {"service.name": service})
        # A killed process loses its unexported spans, so the default delay of 5 seconds is too long.
        delay_ms = None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else EXPORT_DELAY_MS
        # Spans with captured content are large, so they keep the default queue size of 2,048.
        max_queue_size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ or is_capture_enabled() else 32_768
        self.processor = BatchSpanProcessor(exporter, max_queue_size=max_queue_size, schedule_delay_millis=delay_ms)
        provider = TracerProvider(resource=self._resource, shutdown_on_exit=False)
        provider.add_span_processor(self.processor)
        trace.set_tracer_provider(provider)
        self.sampler = provider.sampler

    def export_span(
        self,
        name: str,
        kind: SpanKind,
        context: TraceContext,
        parent: TraceContext | None,
        time_range: tuple[float, float],
        attributes: dict[str, Any],
        error: str | None,
    ) -> None:
        span = ReadableSpan(
            name,
            context.to_span_context(),
            parent.to_span_context() if parent else None,
            self._resource,
            attributes,
            kind=kind,
            status=trace.Status(trace.StatusCode.ERROR, error) if error else trace.Status(),
            start_time=int(time_range[0] * 1e9),
            end_time=int(time_range[1] * 1e9),
            instrumentation_scope=self._scope,
        )
        self.processor.on_end(span)


@contextlib.contextmanager
def configure_tracing(service: str) -> Iterator[None]:
    """Install the exporter that the environment selects, if any, and flush it on exit."""
    global _exporter
    exporter = _create_exporter_from_environment()
    if exporter is None:
        yield
        return
    _exporter = _Exporter(service, exporter)
    try:
        yield
    finally:
        _exporter.processor.shutdown()  # type: ignore[no-untyped-call]


def _create_exporter_from_environment() -> Any:
    env = os.environ
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true" or env.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    if env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        return OTLPSpanExporter()
    if env.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT"):
        return ZipkinExporter()
    return None

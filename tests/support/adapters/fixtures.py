import asyncio
from datetime import UTC, datetime

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from recibo import Context, Model
from recibo.testing import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def start_call(provider):
    """Return a function that starts a specialist's handler in this process, with `provider` as the gateway."""

    def start_call(specialist, input, conversation_id="conversation", **model_fields):
        model = Model(provider.base_url, f"key-of-{conversation_id}", "main", **model_fields)
        ctx = Context(conversation_id, "execution", "call", 1, "key", datetime.now(UTC), find_model=lambda: model)
        return asyncio.ensure_future(specialist.handle(input, ctx))

    return start_call


@pytest.fixture
def list_spans(monkeypatch):
    """Return a function that lists the finished spans as pairs of span name and parent span name."""
    exporter, tracer_provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("recibo.adapters._tracing._tracer", tracer_provider.get_tracer("test"))

    def list_finished_spans():
        names = {span.context.span_id: span.name for span in exporter.get_finished_spans()}
        return {(span.name, span.parent and names[span.parent.span_id]) for span in exporter.get_finished_spans()}

    return list_finished_spans

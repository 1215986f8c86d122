import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from recibo._internal.span_content import CAPTURE_VARIABLE
from recibo_platform.observability import tracing


@pytest.fixture
def list_spans(monkeypatch):
    """Export spans to memory, and return a function that lists them."""
    span_exporter = InMemorySpanExporter()
    # The global provider can be set only once in a process, so the adapters get their tracer directly.
    monkeypatch.setattr(
        "opentelemetry.trace.set_tracer_provider",
        lambda provider: monkeypatch.setattr("recibo.adapters._tracing._tracer", provider.get_tracer("test")),
    )
    monkeypatch.setattr(tracing, "_exporter", exporter := tracing._Exporter("test", span_exporter))

    def list_exported_spans():
        exporter.processor.force_flush()
        return span_exporter.get_finished_spans()

    yield list_exported_spans
    exporter.processor.shutdown()


@pytest.fixture
def capture_content(monkeypatch):
    monkeypatch.setenv(CAPTURE_VARIABLE, "span_only")

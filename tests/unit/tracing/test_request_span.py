"""The span that the gateway exports for a model request."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from recibo_contracts.calls.models import CallPolicy, Receipt
from recibo_contracts.config.workspace import Engine
from recibo_contracts.http import ModelRequestRecord
from recibo_contracts.ids import compute_call_id, generate_execution_id
from recibo_gateway.request_span import export_request_span
from recibo_orchestrator.execution.tracing import ExecutionTracer
from recibo_orchestrator.state.task_spans import current_span, trace_node
from recibo_platform.observability.tracing import start_trace

ENGINES = {"main": Engine(provider="google", model="gemini", base_url="http://127.0.0.1:9", api_key_env="GEMINI")}
CALL_ID = compute_call_id(generate_execution_id())
BODY = {"messages": [{"role": "user", "content": "My key is provider-key."}]}
CONTENT = json.dumps({"choices": [{"message": {"content": "Noted."}, "finish_reason": "stop"}]}).encode()


def export_span(trace, source="provider", error_category=None):
    receipt = Receipt(CALL_ID, "delegation", "clerk", "chat", trace.traceparent, CallPolicy())
    record = ModelRequestRecord(at=datetime.now(UTC), attempt=1, operation="chat", engine="main", source=source)
    request_log = SimpleNamespace(record=record, error_category=error_category)
    export_request_span(SimpleNamespace(receipt=receipt, name="clerk"), {}, BODY, CONTENT, request_log, ENGINES, 0)


def test_otlp_carries_the_provider_the_error_and_redacted_content(list_spans, capture_content, monkeypatch):
    monkeypatch.setenv("GEMINI", "provider-key")
    export_span(start_trace(None), error_category="budget_exceeded")
    (span,) = encode_spans(list_spans()).resource_spans[0].scope_spans[0].spans
    attributes = {attribute.key: attribute.value.string_value for attribute in span.attributes}
    assert span.name == "chat gemini"
    assert (attributes["gen_ai.provider.name"], attributes["error.type"]) == ("gcp.gemini", "budget_exceeded")
    assert json.loads(attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "My key is ***."
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Noted."


def test_a_replayed_response_has_no_span(list_spans):
    export_span(start_trace(None), source="journal")
    assert not list_spans()


def test_a_nodes_model_request_is_a_child_of_the_node(list_spans):
    attributes = {"conversation_id": "chat", "execution_id": "execution", "flow": "invoices"}
    tracer = ExecutionTracer(start_trace(None), attributes, 0, follows_crash=False)
    with current_span.set(tracer.root_span), trace_node("task", "review"):
        export_span(tracer.start_call_span(CALL_ID, "record")[0])
    request_span, node_span = list_spans()
    assert request_span.parent.span_id == node_span.context.span_id

"""Exports the span of a model request, with the attributes of OpenTelemetry's GenAI conventions."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, get_args
from urllib.parse import urlsplit

from opentelemetry.trace import SpanKind

from recibo._internal.span_content import encode_content, is_capture_enabled
from recibo_contracts.config.engine_parameters import ReasoningEffort
from recibo_contracts.config.workspace import Engine
from recibo_contracts.ids import get_execution_id
from recibo_gateway.auth import GatewayCaller
from recibo_gateway.providers.http_client import DEFAULT_BASE_URLS
from recibo_gateway.providers.model_request import ModelOperation
from recibo_gateway.providers.upstream_request import build_upstream_body, select_upstream_operation
from recibo_gateway.request_log import RequestLog
from recibo_platform.observability import message_conversion, tracing
from recibo_platform.observability.message_conversion import MALFORMED_DOCUMENT_ERRORS, Document

_PROVIDER_NAMES = {"google": "gcp.gemini", "openai-compatible": "openai"}
_NUMERIC_PARAMETERS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "seed": "gen_ai.request.seed",
    "n": "gen_ai.request.choice.count",
    "dimensions": "gen_ai.embeddings.dimension.count",
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "gen_ai.request.max_tokens"),
}
_REASONING_LEVELS = get_args(ReasoningEffort)


def export_request_span(
    caller: GatewayCaller,
    headers: Mapping[str, str],
    body: Document,
    content: bytes,
    request_log: RequestLog,
    engines: Mapping[str, Engine],
    started_at: float,
) -> None:
    """Export the span of the request with `headers` and `body`, and the response `content`.

    `started_at` is in Unix seconds.
    """
    receipt, record = caller.receipt, request_log.record
    call_context = tracing.TraceContext(receipt.traceparent, receipt.tracestate)
    if record.source == "journal":  # A replayed response has the span of the request that obtained it.
        return
    ended_at, engine, operation = time.time(), engines.get(record.engine), record.operation
    api_keys = [os.environ.get(entry.api_key_variable or "", "") for entry in engines.values()]
    attributes = {
        "conversation_id": receipt.conversation_id,
        "execution_id": get_execution_id(receipt.id),
        "delegation_id": receipt.id,
        "agent_id": caller.name,
        "source": record.source,
        "gen_ai.operation.name": operation,
        "gen_ai.usage.input_tokens": record.input_tokens,
        "gen_ai.usage.output_tokens": record.output_tokens,
        "recibo.cost.usd": None if record.usd is None else float(record.usd),
        **(describe_engine(record.engine, engine) if engine else {}),
        **describe_exchange(body, content, is_chat=operation == "chat", secrets=api_keys, engine=engine),
    }
    if record.source != "provider":  # A cached response used no tokens.
        attributes = {name: value for name, value in attributes.items() if not name.startswith("gen_ai.usage.")}
    header_context = tracing.TraceContext.from_headers(headers)
    tracing.export_span(
        f"{operation} {engine.model}" if engine else operation,
        SpanKind.CLIENT,
        call_context.with_span_id(),
        header_context if header_context and header_context.trace_id == call_context.trace_id else call_context,
        (started_at, ended_at),
        {name: value for name, value in attributes.items() if value is not None},
        request_log.error_category,
    )


def describe_engine(name: str, engine: Engine) -> dict[str, Any]:
    url = urlsplit(engine.base_url or DEFAULT_BASE_URLS[engine.provider])
    return {
        "recibo.engine.name": name,
        "gen_ai.provider.name": _PROVIDER_NAMES.get(engine.provider, engine.provider),
        "gen_ai.request.model": engine.model,
        "server.address": url.hostname,
        "server.port": url.port or (80 if url.scheme == "http" else 443),
    }


def describe_exchange(
    body: Document,
    content: bytes | None,
    *,
    is_chat: bool = True,
    secrets: Sequence[str] = (),
    engine: Engine | None = None,
) -> dict[str, Any]:
    """Return the attributes for the request `body` and the response `content`. An absent value is None.

    With `engine`, the parameters are those that its model receives. The messages are always the caller's.
    """
    parameters = _build_sent_body(engine, body) if engine and is_chat else body
    attributes: dict[str, Any] = {
        attribute: value
        for name, attribute in _NUMERIC_PARAMETERS.items()
        if isinstance(value := parameters.get(name), int | float) and abs(value) < 2**63
    }
    if not is_chat:
        return attributes
    captured: dict[str, list[Document]] = {}
    with contextlib.suppress(*MALFORMED_DOCUMENT_ERRORS):
        attributes |= _describe_chat_request(parameters)
        if is_capture_enabled():
            captured["gen_ai.input.messages"] = message_conversion.convert_input_messages(body)
            captured["gen_ai.system_instructions"] = message_conversion.convert_content(body.get("instructions"))
            captured["gen_ai.tool.definitions"] = message_conversion.convert_tool_definitions(body)
    with contextlib.suppress(*MALFORMED_DOCUMENT_ERRORS):
        if content:
            response = message_conversion.parse_response(content)
            messages = message_conversion.convert_output_messages(response)
            attributes |= _describe_chat_response(response, messages)
            if is_capture_enabled():
                captured["gen_ai.output.messages"] = messages
    return attributes | {name: encode_content(value, secrets) for name, value in captured.items() if value}


def _build_sent_body(engine: Engine, body: Document) -> Document:
    """Return `body` as the gateway sends it to `engine`, or unchanged if it is malformed."""
    operation: ModelOperation = "chat" if "messages" in body else "responses"
    try:
        return build_upstream_body(engine, operation, select_upstream_operation(engine, operation, body), body)
    except MALFORMED_DOCUMENT_ERRORS:
        return body


def _describe_chat_request(body: Document) -> dict[str, Any]:
    output_format = body.get("response_format") or (body.get("text") or {}).get("format") or {}
    reasoning_level = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    return {
        "gen_ai.request.stream": True if body.get("stream") else None,
        "gen_ai.request.reasoning.level": reasoning_level if reasoning_level in _REASONING_LEVELS else None,
        "gen_ai.output.type": "json" if output_format.get("type") in ("json_object", "json_schema") else None,
    }


def _describe_chat_response(response: Document, messages: list[Document]) -> dict[str, Any]:
    usage = response.get("usage") or {}
    input_details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    output_details = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    return {
        "gen_ai.response.id": response.get("id"),
        "gen_ai.response.model": response.get("model"),
        "gen_ai.response.finish_reasons": tuple(message["finish_reason"] for message in messages) or None,
        "gen_ai.usage.cache_read.input_tokens": input_details.get("cached_tokens") or None,
        "gen_ai.usage.cache_write.input_tokens": input_details.get("cache_write_tokens") or None,
        "gen_ai.usage.reasoning.output_tokens": output_details.get("reasoning_tokens") or None,
    }

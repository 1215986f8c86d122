"""The unmodified OpenAI client works with every provider."""

import base64
import json
import threading
from decimal import Decimal

import pytest
from pydantic import BaseModel

from recibo_contracts.model_tokens import find_gateway_error
from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.gateway.helpers import (
    SAMPLE_RESPONSE_TEXT,
    build_chat_request,
    build_failure_script,
    capture_gateway_error,
)
from tests.support.gateway.providers import MODELS, PROVIDER_KINDS, RawReply
from tests.support.gateway.wire_formats import anthropic

parametrize_provider_kinds = pytest.mark.parametrize("kind", PROVIDER_KINDS)
parametrize_streaming = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "clock"}},
]
# The list prices of 1,000 input tokens and 100 output tokens.
COSTS = {"openai": Decimal("0.00045"), "anthropic": Decimal("0.0015"), "google": Decimal("0.00055")}


class Risk(BaseModel):
    score: int
    reason: str | None


def create_completion(attempt, stream, **fields):
    """Return a complete chat completion. For a stream, the OpenAI client assembles it from the chunks."""
    chat = attempt.client.chat.completions
    if not stream:
        return chat.create(**fields)
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state, chunk_ids = ChatCompletionStreamState(), set()
    for chunk in chat.create(**fields, stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(chunk)
        chunk_ids.add(chunk.id)
    assert len(chunk_ids) == 1
    return state.current_completion_snapshot


@parametrize_provider_kinds
@parametrize_streaming
def test_chat_completion_is_returned_with_usage_and_cost(attempt, providers, kind, stream):
    providers.script = lambda request: Reply(SAMPLE_RESPONSE_TEXT, input_tokens=1000, output_tokens=100)
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
        {"role": "user", "content": "Hello?"},
    ]
    advisory_parameters = {
        "seed": 7,
        "user": "ana",
        "frequency_penalty": 0,
        "response_format": {"type": "text"},
        "n": 1,
    }
    response = create_completion(
        attempt, stream, model=kind, messages=messages, max_completion_tokens=321, **advisory_parameters
    )
    (choice,) = response.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        SAMPLE_RESPONSE_TEXT,
        "stop",
    )
    assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (1000, 100)
    (request,) = providers.requests
    assert request.text.split("\n") == ["Be brief.", "Be kind.", "Hello?"]
    name = {"openai": "max_completion_tokens", "google": "maxOutputTokens"}.get(kind, "max_tokens")
    assert request.body.get("generationConfig", request.body)[name] == 321
    (record,) = attempt.model_request_records
    assert (record.engine, record.model, record.source, record.error) == (kind, MODELS[kind], "provider", None)
    assert (record.input_tokens, record.output_tokens, record.usd) == (1000, 100, COSTS.get(kind))


@parametrize_provider_kinds
def test_stream_is_forwarded_incrementally_and_usage_is_always_recorded(attempt, providers, kind):
    resume_event = threading.Event()
    providers.script = lambda request: Reply(SAMPLE_RESPONSE_TEXT, hold=resume_event, hold_after=4)
    text = ""
    for chunk in attempt.client.chat.completions.create(model=kind, stream=True, **build_chat_request()):
        text += chunk.choices[0].delta.content or ""
        if text:
            resume_event.set()
    assert text == SAMPLE_RESPONSE_TEXT
    assert attempt.model_request_records[0].output_tokens == 5


@parametrize_provider_kinds
@parametrize_streaming
def test_tool_calls_and_tool_results_are_translated(attempt, providers, kind, stream):
    calls = [ToolCall("weather", {"city": "São Paulo"}), ToolCall("clock")]
    providers.script = lambda request: "Mild." if request.tool_results else Reply("Let me see.", tool_calls=calls)
    fields = build_chat_request(model=kind, tools=TOOLS, tool_choice="auto", parallel_tool_calls=True)
    (choice,) = create_completion(attempt, stream, **fields).choices
    tool_calls = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert [(call.function.name, json.loads(call.function.arguments)) for call in tool_calls] == [
        (call.name, call.arguments) for call in calls
    ]
    fields["messages"].append(choice.message.model_dump(exclude_none=True))
    fields["messages"] += [
        {"role": "tool", "tool_call_id": call.id, "content": f"{call.function.name} says"} for call in tool_calls
    ]
    assert create_completion(attempt, stream, **fields).choices[0].message.content == "Mild."
    first, second = providers.requests
    assert first.tools == ["weather", "clock"]
    assert ["weather says" in second.tool_results[0], "clock says" in second.tool_results[1]] == [True, True]


@parametrize_provider_kinds
def test_structured_output_sends_the_schema(attempt, providers, kind):
    providers.script = lambda request: '{"score": 7, "reason": null}'
    chat = attempt.client.chat.completions
    assert chat.parse(model=kind, response_format=Risk, **build_chat_request()).choices[0].message.parsed == Risk(
        score=7, reason=None
    )
    with chat.stream(model=kind, response_format=Risk, **build_chat_request()) as stream:
        assert stream.get_final_completion().choices[0].message.parsed.score == 7
    schema_field = {"anthropic": "output_config", "google": "generationConfig"}.get(kind, "response_format")
    assert all('"score"' in json.dumps(request.body[schema_field]) for request in providers.requests)
    assert json.loads(attempt.request_completion(kind, response_format={"type": "json_object"}))["score"] == 7


@parametrize_provider_kinds
@parametrize_streaming
def test_truncated_response_has_finish_reason_length(attempt, providers, kind, stream):
    providers.script = lambda request: Reply("Half of", finish_reason="length")
    response = attempt.client.chat.completions.create(model=kind, stream=stream, **build_chat_request())
    assert (list(response)[-1] if stream else response).choices[0].finish_reason == "length"


@pytest.mark.parametrize("kind", ["openai", "google", "openai-compatible"])
def test_embeddings_return_one_vector_per_input(attempt, providers, kind):
    providers.script = lambda request: Reply(vectors=[[0.5, 1.0], [0.25, -1.0]], input_tokens=1000)
    create, fields = attempt.client.embeddings.create, {"model": f"{kind}-vectors", "input": ["a", "b"]}
    assert [item.embedding for item in create(**fields, dimensions=2).data] == [[0.5, 1.0], [0.25, -1.0]]
    assert len(base64.b64decode(create(**fields, encoding_format="base64").data[0].embedding)) == 8
    record = attempt.model_request_records[0]
    # Google reports no usage for embeddings.
    expected = {"openai": (1000, Decimal("0.00002")), "google": (None, None)}.get(kind, (1000, None))
    assert (record.operation, record.input_tokens, record.usd) == ("embeddings", *expected)


def test_anthropic_embeddings_request_is_rejected(attempt):
    category, message = capture_gateway_error(attempt.client.embeddings.create, model="anthropic", input="a")
    assert category == "model_rejected"
    assert "embedding" in message


def test_prompt_cache_tokens_are_charged_at_their_own_prices(attempt, providers):
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 1000}
    usage["cache_creation_input_tokens"] = 200
    providers.script = lambda request: RawReply(
        json.dumps(anthropic.build_response_body(request, Reply("Yes.")) | {"usage": usage})
    )
    attempt.request_completion("anthropic")
    (record,) = attempt.model_request_records
    assert (record.input_tokens, record.usd) == (1300, Decimal(100 + 10 * 5 + 100 + 250) / 10**6)


def test_unreported_usage_is_recorded_as_unknown(attempt, providers):
    providers.script = lambda request: Reply("Yes.", usage=False)
    attempt.request_completion("main")
    assert [(record.input_tokens, record.usd) for record in attempt.model_request_records] == [(None, None)]


def test_google_embeddings_are_sent_in_batches_and_keep_their_order(attempt, providers):
    def embed_numbers(request):
        return Reply(vectors=[[float(entry["content"]["parts"][0]["text"])] for entry in request.body["requests"]])

    providers.script = embed_numbers
    response = attempt.client.embeddings.create(model="google-vectors", input=[str(index) for index in range(201)])
    assert [(item.index, item.embedding) for item in response.data] == [(index, [index]) for index in range(201)]
    assert [len(request.body["requests"]) for request in providers.requests] == [100, 100, 1]


def test_provider_error_keeps_its_code_and_param(attempt, providers):
    error = {"message": "Unsupported parameter.", "code": "unsupported_parameter", "param": "stop"}
    providers.script = lambda request: RawReply(json.dumps({"error": error}), status=400)
    forwarded = attempt.post(build_chat_request(model="openai")).json()["error"]
    assert (forwarded["code"], forwarded["param"]) == ("unsupported_parameter", "stop")


def test_unknown_model_is_not_retryable_and_still_falls_back(attempt, providers):
    providers.script = build_failure_script(MODELS["openai"], status=404, code="model_not_found")
    response = attempt.post(build_chat_request(model="openai"))
    assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")
    assert find_gateway_error(response.text)[0] == "model_rejected"
    assert (
        create_completion(attempt, False, **build_chat_request(model="openai-to-claude")).model == MODELS["anthropic"]
    )

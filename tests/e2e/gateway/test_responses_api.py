"""The Responses API works with every provider, and has the same guarantees as Chat Completions."""

import functools
import json
import os

import openai
import pytest
from openai.types.responses import Response
from pydantic import BaseModel

from recibo_contracts.model_tokens import add_error_marker
from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.gateway.helpers import (
    BUDGET_TOKENS,
    SAMPLE_RESPONSE_TEXT,
    BlockedAttempt,
    build_counter_script,
    build_delegation,
    capture_gateway_error,
)
from tests.support.gateway.providers import MODELS, PROVIDER_KINDS

parametrize_provider_kinds = pytest.mark.parametrize("kind", PROVIDER_KINDS)
parametrize_streaming = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False},
    {"type": "function", "name": "clock", "parameters": None, "strict": False},
]


class Risk(BaseModel):
    score: int


def create_response(client, stream=False, **fields):
    """Return a finished response, which is validated against the OpenAI client's schema."""
    if not stream:
        return Response.model_validate_json(client.responses.with_raw_response.create(**fields).content)
    *events, final_event = client.responses.create(**fields, stream=True)
    for index, event in enumerate([*events, final_event]):
        assert type(event).model_validate(event.to_dict()).sequence_number == index
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text == final_event.response.output_text
    return final_event.response


@parametrize_provider_kinds
@parametrize_streaming
def test_tool_loop_is_served_with_usage_and_provenance(attempt, providers, kind, stream):
    calls = [ToolCall("weather", {"city": "São Paulo"}), ToolCall("clock")]
    providers.script = lambda request: (
        SAMPLE_RESPONSE_TEXT if request.tool_results else Reply("Let me see.", tool_calls=calls, input_tokens=1000)
    )
    fields = {"model": kind, "instructions": "Be brief.", "tools": TOOLS, "max_output_tokens": 321, "store": False}
    items = [{"role": "user", "content": [{"type": "input_text", "text": "Hello?"}]}]
    response = create_response(attempt.client, stream, input=items, **fields)
    _message, *tool_calls = response.output
    assert [(call.name, json.loads(call.arguments)) for call in tool_calls] == [
        (call.name, call.arguments) for call in calls
    ]
    assert (response.output_text, response.usage.input_tokens) == ("Let me see.", 1000)
    items += response.output
    items += [{"type": "function_call_output", "call_id": call.call_id, "output": call.name} for call in tool_calls]
    assert create_response(attempt.client, stream, input=items, **fields).output_text == SAMPLE_RESPONSE_TEXT
    first, second = providers.requests
    assert (first.text, first.tools, len(second.tool_results)) == ("Be brief.\nHello?", ["weather", "clock"], 2)
    name = {"openai": "max_output_tokens", "google": "maxOutputTokens"}.get(kind, "max_tokens")
    assert first.body.get("generationConfig", first.body)[name] == 321
    record = attempt.model_request_records[0]
    assert (record.operation, record.model, record.input_tokens, record.output_tokens) == (
        "chat",
        MODELS[kind],
        1000,
        5,
    )


@parametrize_provider_kinds
def test_structured_output_sends_the_schema(attempt, providers, kind):
    providers.script = lambda request: '{"score": 7}'
    fields = {"model": kind, "input": "Hello?", "text_format": Risk}
    assert attempt.client.responses.parse(**fields).output_parsed == Risk(score=7)
    with attempt.client.responses.stream(**fields) as stream:
        assert stream.get_final_response().output_parsed == Risk(score=7)
    field_name = {"openai": "text", "anthropic": "output_config", "google": "generationConfig"}.get(kind)
    assert all('"score"' in json.dumps(request.body[field_name or "response_format"]) for request in providers.requests)


@parametrize_streaming
def test_previous_response_id_works_across_replicas_and_providers(attempt, providers, stream):
    providers.script, previous_id = build_counter_script(), None
    for index, kind in enumerate(PROVIDER_KINDS):
        fields = {"model": kind, "input": kind, "instructions": f"Rule {index}.", "previous_response_id": previous_id}
        previous_id = create_response(attempt.replicas[index % 2], stream, **fields).id
    expected = ["Rule 3.", "openai", "Answer 1.", "anthropic", "Answer 2.", "google", "Answer 3.", "openai-compatible"]
    assert providers.requests[-1].text.split("\n") == expected
    assert providers.requests[0].body["store"] is False


def test_resent_history_is_stored_once_and_encrypted_and_can_be_continued(mesh, attempt, providers):
    providers.script = build_counter_script()
    items = [{"role": "user", "content": os.urandom(10_000).hex()}]
    for _ in range(4):
        response = create_response(attempt.client, model="main", input=items)
        items += [{"role": "assistant", "content": response.output_text}, {"role": "user", "content": "More."}]
    create_response(attempt.client, model="main", input="More.", previous_response_id=response.id)
    assert providers.requests[-1].messages == items
    ((size_bytes,),) = mesh.execute_sql(
        "select sum(octet_length(continuation)) from recibo.model_requests where left(call_id, 28) = %s",
        attempt.execution_id,
    )
    assert 20_000 < size_bytes < 30_000
    assert not mesh.execute_sql("select 1 from recibo.model_requests where position('More.' in continuation) > 0")


def test_history_that_exceeds_the_first_read_is_complete(attempt, providers):
    texts, previous_id = [character * 600_000 for character in "abc"] + ["More."], None
    for text in texts:
        previous_id = create_response(attempt.client, model="main", input=text, previous_response_id=previous_id).id
    assert [message["content"] for message in providers.requests[-1].messages[::2]] == texts


def test_item_reference_is_resolved(attempt, providers):
    (item,) = create_response(attempt.client, model="anthropic", input="One.").output
    items = [{"role": "user", "content": "One."}, {"id": item.id}, {"role": "user", "content": "Two."}]
    create_response(attempt.client, model="openai", input=items)
    assert providers.requests[-1].text == "One.\nHello.\nTwo."


def test_response_is_not_found_if_unstored_or_from_another_conversation(start_attempt, providers):
    client = start_attempt().client
    unstored = create_response(client, model="openai", input="Hello?", store=False)
    foreign = create_response(start_attempt().client, model="openai", input="Hello?")
    for response in (unstored, foreign):
        with pytest.raises(openai.BadRequestError) as raised:
            client.responses.create(model="openai", input="More.", previous_response_id=response.id)
        assert (raised.value.code, raised.value.param) == ("previous_response_not_found", "previous_response_id")
        with pytest.raises(openai.NotFoundError):
            client.responses.create(model="openai", input=[{"type": "item_reference", "id": response.output[0].id}])
    assert len(providers.requests) == 2


@parametrize_streaming
def test_retry_replays_a_response_and_continues_it_with_its_reasoning(mesh, providers, stream, tag):
    providers.script = lambda request: "Mild." if request.tool_results else Reply(tool_calls=[ToolCall("clock")])
    fields = {"model": "gpt-6", "tools": TOOLS}
    outage = build_scripted_response("fail", message=add_error_marker("model_unavailable", "Outage."))
    gates = [Gate(outage), Gate()]
    mesh.target.enqueue_responses(tag, *gates)
    execution_id = mesh.start_flow("free", calls=[build_delegation(tag=tag)])
    original = create_response(BlockedAttempt(mesh, execution_id, gates[0]).client, stream, input="Hello?", **fields)
    gates[0].open()
    retry = BlockedAttempt(mesh, execution_id, gates[1])
    assert create_response(retry.replicas[1], stream, input="Hello?", **fields) == original
    result = {"type": "function_call_output", "call_id": original.output[-1].call_id, "output": "Noon."}
    create_response(retry.replicas[1], stream, input=[result], previous_response_id=original.id, **fields)
    gates[1].open()
    assert [record.source for record in retry.model_request_records] == ["provider", "journal", "provider"]
    assert providers.requests[-1].body["input"][1]["encrypted_content"] == original.output[0].encrypted_content


def test_openai_engine_behind_a_proxy_without_the_responses_api_is_served(attempt, providers):
    providers.script = lambda request: Reply("Not Found", status=404) if request.is_responses_api else "Hello."
    assert create_response(attempt.client, model="openai", input="Hello?").output_text == "Hello."


def test_stream_falls_back_to_another_format_until_it_has_content(attempt, providers):
    providers.script = lambda request: Reply("Hello.", break_after=2 if request.is_responses_api else None)
    assert create_response(attempt.client, True, model="openai-to-claude", input="Hello?").output_text == "Hello."
    (record,) = attempt.model_request_records
    assert (record.engine, [fallback.engine for fallback in record.fallbacks]) == ("anthropic", ["openai-to-claude"])


@pytest.mark.parametrize("engine", ["openai-to-claude", "main"])
def test_broken_stream_ends_with_an_error(attempt, providers, engine):
    providers.script = lambda request: Reply(SAMPLE_RESPONSE_TEXT, break_after=5)
    error = capture_gateway_error(create_response, attempt.client, True, model=engine, input="Hello?")
    assert (error[0], len(providers.requests)) == ("model_unavailable", 1)


@parametrize_streaming
def test_response_is_cached(attempt, providers, stream, tag):
    providers.script = build_counter_script()
    first, second = (create_response(attempt.client, stream, model="cached", input=tag) for _ in range(2))
    assert (second, [record.source for record in attempt.model_request_records]) == (first, ["provider", "cache"])


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_budget_limits_the_output_and_counts_the_stored_history(start_attempt, providers, kind):
    client = start_attempt("tokens").client
    providers.script = lambda request: "x" * BUDGET_TOKENS
    response = create_response(client, model=kind, input="Hello?", max_output_tokens=10**5)
    assert providers.requests[0].body["max_output_tokens" if kind == "openai" else "max_tokens"] < BUDGET_TOKENS
    create = functools.partial(capture_gateway_error, client.responses.create, model=kind, input="More.")
    assert create(previous_response_id=response.id)[0] == "budget_exceeded"
    assert create(tools=[{"type": "web_search"}])[0] == "model_rejected"
    providers.script = lambda request: Reply("Half of", finish_reason="length")
    assert create(max_output_tokens=10**5)[0] == "budget_exceeded"
    assert len(providers.requests) == 2


@pytest.mark.parametrize("engine", ["main", "anthropic"])
def test_invalid_or_unsupported_request_reaches_no_provider(attempt, providers, engine):
    for fields in (
        *({"background": True}, {"conversation": "conv_1"}, {"prompt": {"id": "pmpt_1"}}, {"n": 2}, {"max_tokens": 9}),
        *({"input": [1]}, {"input": [{"role": "user"}]}, {"input": [{"type": "compaction"}]}, {"text": 1}),
        *({"input": [{"type": ["a"], "call_id": {}}]}, {"tools": [{"type": "web_search"}]}, {"tools": [{}]}),
    ):
        response = attempt.post({"model": engine, "input": "Hello?"} | fields, "responses")
        assert (response.status_code, response.json()["error"]["code"]) == (400, "model_rejected"), fields
    assert providers.requests == []

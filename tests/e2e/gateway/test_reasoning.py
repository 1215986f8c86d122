"""A model's reasoning reaches its provider again in a tool loop, although the client drops it."""

import itertools
import json

import pytest

from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.gateway import framework_clients
from tests.support.gateway.helpers import REASONING_ENGINES, build_chat_request
from tests.support.gateway.wire_formats import anthropic, google

parametrize_engines = pytest.mark.parametrize("engine", REASONING_ENGINES)
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}]


def call_weather_twice(request):
    cities = ["Lima", "Quito"][len(request.tool_results) :]
    return Reply(tool_calls=[ToolCall("weather", {"city": cities[0]})]) if cities else "Mild."


def count_reasoning_turns(request):
    """Return the number of earlier turns for which `request` has the reasoning that the provider returned."""
    if "contents" in request.body:
        parts = [part for turn in request.body["contents"] for part in turn["parts"] if "functionCall" in part]
        return sum(part.get("thoughtSignature") == google.build_signature(part["functionCall"]) for part in parts)
    if "input" in request.body:
        items = request.body["input"]
        return sum(
            item.get("encrypted_content") == f"encrypted:{next_item.get('call_id')}"
            for item, next_item in itertools.pairwise(items)
        )
    turns = [message["content"] for message in request.body["messages"] if message["role"] == "assistant"]
    return sum(blocks[:-1] == anthropic.build_thinking_blocks(blocks[-1]["id"]) for blocks in turns)


def request_tool_call(client, engine, text="Hello?"):
    """Return a request that continues the tool loop, with only the fields that every client keeps."""
    fields = build_chat_request(text, model=engine, tools=TOOLS)
    (call,) = client.chat.completions.create(**fields).choices[0].message.tool_calls
    fields["messages"] += [
        {"role": "assistant", "tool_calls": [call.model_dump(include={"id", "type", "function"})]},
        {"role": "tool", "tool_call_id": call.id, "content": "Mild."},
    ]
    return fields


@pytest.mark.slow
@pytest.mark.parametrize("run_agent", framework_clients.AGENT_RUNNERS)
async def test_framework_client_completes_a_tool_loop(attempt, providers, run_agent, monkeypatch, tmp_path):
    framework_clients.disable_telemetry(monkeypatch, tmp_path)
    providers.script = call_weather_twice
    credentials = {name: attempt.model[name] for name in ("base_url", "api_key")}
    for engine in (*REASONING_ENGINES, "openai-compatible"):
        for stream in (False, True):
            providers.requests.clear()
            assert await run_agent(engine, credentials, stream) == "Mild.", (engine, stream)
            assert len(providers.requests) == 3, (engine, stream)
            if engine in REASONING_ENGINES:
                assert list(map(count_reasoning_turns, providers.requests)) == [0, 1, 2], (engine, stream)


@parametrize_engines
def test_reasoning_is_restored_on_another_replica_and_only_in_its_conversation(start_attempt, providers, engine):
    providers.script, attempt = call_weather_twice, start_attempt()
    fields = request_tool_call(attempt.client, engine)
    attempt.replicas[1].chat.completions.create(**fields)
    start_attempt().client.chat.completions.create(**fields)
    assert list(map(count_reasoning_turns, providers.requests)) == [0, 1, 0]


def test_reasoning_is_restored_after_a_cached_response(start_attempt, providers, tag):
    providers.script = call_weather_twice
    request_tool_call(start_attempt().client, "cached-claude", tag)
    client = start_attempt().client
    client.chat.completions.create(**request_tool_call(client, "cached-claude", tag))
    assert list(map(count_reasoning_turns, providers.requests)) == [0, 1]


def test_reasoning_is_not_sent_to_another_model(attempt, providers):
    providers.script = call_weather_twice
    fields = request_tool_call(attempt.client, "thinking-claude")
    for engine in ("gpt-6", "gemini-3", "anthropic"):
        attempt.client.chat.completions.create(**fields | {"model": engine})
    assert ["signed:" in json.dumps(request.body) for request in providers.requests] == [False] * 4


def test_request_is_repeated_without_reasoning_that_the_provider_rejects(attempt, providers):
    providers.script = call_weather_twice
    fields = request_tool_call(attempt.client, "thinking-claude")
    rejection = Reply("messages.1.content.0: Invalid `signature` in `thinking` block", status=400)
    providers.script = lambda request: rejection if count_reasoning_turns(request) else "Mild."
    assert attempt.client.chat.completions.create(**fields).choices[0].message.content == "Mild."
    assert list(map(count_reasoning_turns, providers.requests)) == [0, 1, 0]


def test_responses_only_model_is_detected_from_its_error_once(attempt, providers):
    assert [attempt.request_completion("responses-only", stream=stream) for stream in (False, True)] == ["Hello."] * 2
    assert [request.path for request in providers.requests] == [
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/responses",
    ]
    assert [(record.retries, record.output_tokens) for record in attempt.model_request_records] == [(0, 5)] * 2

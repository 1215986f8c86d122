"""Behaviour specific to the Pydantic AI adapter: models, output types, run options and nested agents."""

import pytest
from pydantic_ai import Agent, DeferredToolRequests, Embedder, RunContext, Tool, UsageLimits
from pydantic_ai.capabilities import SelectModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from recibo import InvalidOutput, NonRetryable, UsageError, pydantic_ai_model, pydantic_ai_specialist
from recibo._internal.extras import explain_import_error
from recibo.testing import Finding, Reply, ToolCall, look_up, probe
from recibo_contracts.model_tokens import find_gateway_error
from tests.support.adapters.helpers import (
    ENGINES,
    FINDING,
    FINDING_JSON,
    INQUIRY,
    build_gateway_error_reply,
    build_reply_sequence,
)

LOOK_UP_REPLY = Reply(tool_calls=[ToolCall("look_up", {"key": "k"})])


def create_specialist(agent, **run_options):
    return pydantic_ai_specialist(probe, lambda ctx: agent, run_options=lambda ctx: run_options)


def create_own_model(name):
    return OpenAIChatModel(name, provider=OpenAIProvider(base_url="http://127.0.0.1:0/v1", api_key="own"))


@pytest.mark.parametrize(
    ("create_agent", "expected_engine", "expected_field"),
    [
        (lambda: Agent(), "main", "input"),
        (lambda: Agent(pydantic_ai_model("cheap")), "cheap", "input"),
        (lambda: Agent("anthropic:claude-haiku"), "cheap", "input"),
        (lambda: Agent("openai-chat:gpt-5"), "main", "messages"),
        (lambda: Agent(FallbackModel(create_own_model("gpt-5"), create_own_model("other"))), "main", "messages"),
        (lambda: Agent(capabilities=[SelectModel(lambda ctx: "anthropic:claude-haiku")]), "cheap", "input"),
        (lambda: Agent(capabilities=[SelectModel(lambda ctx: create_own_model("gpt-5"))]), "main", "messages"),
    ],
)
async def test_an_agents_model_selects_the_engine_and_the_api(
    provider, start_call, create_agent, expected_engine, expected_field
):
    provider.script = build_reply_sequence(FINDING_JSON)
    specialist = pydantic_ai_specialist(probe, lambda ctx: create_agent())
    assert await start_call(specialist, INQUIRY, engines=ENGINES) == FINDING
    assert provider.requests[0].body["model"] == expected_engine
    assert expected_field in provider.requests[0].body


async def test_a_model_without_an_engine_fails_the_call(provider, start_call):
    with pytest.raises(NonRetryable, match="model 'gpt-4o'"):
        await start_call(create_specialist(Agent(create_own_model("gpt-4o"))), INQUIRY, engines=ENGINES)
    assert provider.requests == []


async def test_model_settings_reach_the_gateway(provider, start_call):
    provider.script = build_reply_sequence(FINDING_JSON)
    await start_call(create_specialist(Agent(model_settings={"temperature": 0.5, "thinking": "low"})), INQUIRY)
    body = provider.requests[0].body
    assert (body["temperature"], body["reasoning"]["effort"]) == (0.5, "low")


async def test_an_agents_own_output_type_is_returned(provider, start_call):
    provider.script = build_reply_sequence(Reply(tool_calls=[ToolCall("final_result", FINDING.model_dump())]))
    assert await start_call(create_specialist(Agent(output_type=Finding)), INQUIRY) == FINDING
    assert "JSON Schema" not in provider.requests[0].text


async def test_exhausted_output_retries_are_an_invalid_output(provider, start_call):
    provider.script = lambda request: Reply(tool_calls=[ToolCall("final_result", {"score": "high"})])
    with pytest.raises(InvalidOutput):
        await start_call(create_specialist(Agent(output_type=Finding)), INQUIRY)


def build_delegating_agent():
    clerk = Agent(pydantic_ai_model("cheap"), name="clerk", tools=[look_up])

    async def ask_clerk(ctx: RunContext[str]) -> str:
        async with clerk.run_stream(ctx.deps) as result:
            return await result.get_output()

    return Agent(name="office", deps_type=str, tools=[ask_clerk])


async def test_a_streamed_agent_inside_a_tool_uses_its_engine_and_is_traced(provider, start_call, list_spans):
    provider.script = build_reply_sequence(
        Reply(tool_calls=[ToolCall("ask_clerk", {})]), LOOK_UP_REPLY, "Seven.", FINDING_JSON
    )
    assert await start_call(create_specialist(build_delegating_agent(), deps="Look."), INQUIRY) == FINDING
    assert [request.body["model"] for request in provider.requests] == ["main", "cheap", "cheap", "main"]
    assert "Look." in provider.requests[1].text
    assert list_spans() == {
        ("invoke_agent office", None),
        ("execute_tool ask_clerk", "invoke_agent office"),
        ("invoke_agent clerk", "execute_tool ask_clerk"),
        ("execute_tool look_up", "invoke_agent clerk"),
    }


async def test_a_nested_agents_budget_error_fails_the_attempt(provider, start_call):
    provider.script = build_reply_sequence(
        Reply(tool_calls=[ToolCall("ask_clerk", {})]), build_gateway_error_reply("budget_exceeded", 402)
    )
    with pytest.raises(Exception) as raised:
        await start_call(create_specialist(build_delegating_agent(), deps="Look."), INQUIRY)
    assert find_gateway_error(raised.value) == ("budget_exceeded", "Refused.")


async def test_an_embedder_uses_the_engine_of_its_model(provider, start_call):
    async def embed_text() -> str:
        return str(len((await Embedder("openai:text-embedding-3-small").embed_query("Text.")).embeddings))

    provider.script = build_reply_sequence(Reply(tool_calls=[ToolCall("embed_text", {})]), "", FINDING_JSON)
    await start_call(create_specialist(Agent(tools=[embed_text])), INQUIRY, engines=ENGINES)
    assert [request.body["model"] for request in provider.requests] == ["main", "vectors", "main"]


async def test_a_usage_limit_and_a_deferred_tool_call_are_permanent_failures(provider, start_call):
    provider.script = lambda request: LOOK_UP_REPLY
    with pytest.raises(NonRetryable, match="`usage_limits`"):
        await start_call(create_specialist(Agent(tools=[look_up]), usage_limits=UsageLimits(request_limit=1)), INQUIRY)
    agent = Agent(tools=[Tool(look_up, requires_approval=True)], output_type=[str, DeferredToolRequests])
    with pytest.raises(NonRetryable, match="deferred a tool call"):
        await start_call(create_specialist(agent), INQUIRY)


async def test_invalid_arguments_of_the_adapter_are_rejected(start_call):
    with pytest.raises(UsageError, match="`run_options` takes a function"):
        pydantic_ai_specialist(probe, lambda ctx: Agent(), run_options={"deps": 1})
    with pytest.raises(UsageError, match="must return a Pydantic AI Agent, but it returned str"):
        await start_call(create_specialist("agent"), INQUIRY)


def test_an_import_that_fails_for_a_missing_api_key_is_explained(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(Exception, match="OPENAI_API_KEY") as raised:
        Agent("openai:gpt-5")
    assert "defer_model_check=True" in explain_import_error(raised.value)

"""Behaviour specific to the adapter for the OpenAI Agents SDK: models, handoffs, run options and tracing."""

import pytest
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, get_current_trace
from agents.tracing.traces import NoOpTrace
from openai import AsyncOpenAI

from recibo import NonRetryable, openai_agents_model, openai_agents_specialist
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
ASK_CLERK_REPLY = Reply(tool_calls=[ToolCall("ask_clerk", {"input": "Look."})])


def create_specialist(agent, **run_options):
    return openai_agents_specialist(probe, lambda ctx: agent, run_options=lambda ctx: run_options)


def create_own_model(name):
    return OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url="http://127.0.0.1:0/v1", api_key="own"))


def build_clerk():
    return Agent("clerk", model=openai_agents_model("cheap"), tools=[function_tool(look_up)])


@pytest.mark.parametrize(
    ("model", "expected_engine", "expected_field"),
    [
        (None, "main", "input"),
        ("gpt-5", "main", "input"),
        ("litellm/anthropic/claude-haiku", "cheap", "input"),
        (create_own_model("gpt-5"), "main", "messages"),
    ],
)
async def test_an_agents_model_selects_the_engine_and_the_api(
    provider, start_call, model, expected_engine, expected_field
):
    provider.script = build_reply_sequence(FINDING_JSON)
    assert await start_call(create_specialist(Agent("office", model=model)), INQUIRY, engines=ENGINES) == FINDING
    assert provider.requests[0].body["model"] == expected_engine
    assert expected_field in provider.requests[0].body


async def test_a_model_without_an_engine_fails_the_call(provider, start_call):
    with pytest.raises(NonRetryable, match="model 'gpt-4o'"):
        await start_call(create_specialist(Agent("office", model="gpt-4o")), INQUIRY, engines=ENGINES)
    assert provider.requests == []


async def test_output_that_does_not_match_the_agents_own_type_is_repaired(provider, start_call):
    provider.script = build_reply_sequence(LOOK_UP_REPLY, "Seven.", FINDING_JSON)
    assert await start_call(create_specialist(build_clerk().clone(output_type=Finding)), INQUIRY) == FINDING
    assert "Seven." in provider.requests[2].text
    assert (provider.requests[2].body["model"], provider.requests[2].tools) == ("cheap", [])


async def test_the_target_of_a_handoff_uses_its_engine(provider, start_call):
    provider.script = build_reply_sequence(Reply(tool_calls=[ToolCall("transfer_to_clerk", {})]), FINDING_JSON)
    assert await start_call(create_specialist(Agent("office", handoffs=[build_clerk()])), INQUIRY) == FINDING
    assert [request.body["model"] for request in provider.requests] == ["main", "cheap"]


async def test_an_agent_as_a_tool_uses_its_engine_and_is_traced(provider, start_call, list_spans):
    provider.script = build_reply_sequence(ASK_CLERK_REPLY, LOOK_UP_REPLY, "Seven.", FINDING_JSON)
    office = Agent("office", tools=[build_clerk().as_tool("ask_clerk", "Ask.")])
    assert await start_call(create_specialist(office), INQUIRY) == FINDING
    assert [request.body["model"] for request in provider.requests] == ["main", "cheap", "cheap", "main"]
    assert list_spans() == {
        ("invoke_agent office", None),
        ("execute_tool ask_clerk", "invoke_agent office"),
        ("invoke_agent clerk", "execute_tool ask_clerk"),
        ("execute_tool look_up", "invoke_agent clerk"),
    }


async def test_a_nested_agents_budget_error_fails_the_attempt(provider, start_call):
    provider.script = build_reply_sequence(ASK_CLERK_REPLY, build_gateway_error_reply("budget_exceeded", 402))
    with pytest.raises(Exception) as raised:
        await start_call(
            create_specialist(Agent("office", tools=[build_clerk().as_tool("ask_clerk", "Ask.")])), INQUIRY
        )
    assert find_gateway_error(raised.value) == ("budget_exceeded", "Refused.")
    assert len(provider.requests) == 2


async def test_a_streamed_run_inside_a_tool_uses_the_gateway_and_records_no_vendor_trace(provider, start_call):
    traces = []

    @function_tool
    async def ask_clerk(input: str) -> str:
        traces.append(get_current_trace())
        result = Runner.run_streamed(Agent("clerk"), input)
        async for _ in result.stream_events():
            pass
        return result.final_output

    provider.script = build_reply_sequence(ASK_CLERK_REPLY, "Seven.", FINDING_JSON)
    assert await start_call(create_specialist(Agent("office", tools=[ask_clerk])), INQUIRY) == FINDING
    assert (provider.requests[1].body["stream"], provider.requests[2].tool_results) == (True, ["Seven."])
    assert list(map(type, traces)) == [NoOpTrace]


async def test_a_turn_limit_and_the_sdks_own_approval_are_permanent_failures(provider, start_call):
    provider.script = lambda request: LOOK_UP_REPLY
    with pytest.raises(NonRetryable, match="`max_turns`"):
        await start_call(create_specialist(build_clerk(), max_turns=1), INQUIRY)
    with pytest.raises(NonRetryable, match="paused for the approval"):
        await start_call(create_specialist(Agent("a", tools=[function_tool(look_up, needs_approval=True)])), INQUIRY)

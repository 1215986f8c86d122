"""Behaviour specific to the Agno adapter: teams, workflows, sessions, knowledge and models."""

import asyncio

import pytest
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.knowledge import Knowledge
from agno.models.decision.base import DecisionModel
from agno.models.openai import OpenAIChat, OpenAILike
from agno.team import Team
from agno.tools import tool
from agno.vectordb.lancedb import LanceDb
from agno.workflow import Parallel, Step, StepOutput, Workflow

from recibo import NonRetryable, ReciboError, UsageError, agno_embedder, agno_model, agno_specialist, current_input
from recibo.testing import Finding, Reply, ToolCall, look_up, probe
from recibo_contracts.model_tokens import find_gateway_error
from tests.support.adapters.helpers import (
    FINDING,
    FINDING_JSON,
    INQUIRY,
    build_gateway_error_reply,
    build_reply_sequence,
)

DELEGATE_REPLY = Reply(tool_calls=[ToolCall("delegate_task_to_member", {"member_id": "clerk", "task": "Look."})])
LOOK_UP_REPLY = Reply(tool_calls=[ToolCall("look_up", {"key": "k"})])


def create_specialist(shared_instance):
    return agno_specialist(probe, lambda ctx: shared_instance)


def build_team():
    return Team(name="office", members=[Agent(name="clerk", model=agno_model("cheap"), tools=[look_up])])


async def test_a_teams_members_use_their_engines_and_are_traced(provider, start_call, list_spans):
    provider.script = build_reply_sequence(DELEGATE_REPLY, LOOK_UP_REPLY, "Seven.", FINDING_JSON)
    assert await start_call(create_specialist(build_team()), INQUIRY) == FINDING
    assert [request.body["model"] for request in provider.requests] == ["main", "cheap", "cheap", "main"]
    assert list_spans() == {
        ("invoke_agent office", None),
        ("execute_tool delegate_task_to_member", "invoke_agent office"),
        ("invoke_agent clerk", "invoke_agent office"),
        ("execute_tool look_up", "invoke_agent clerk"),
    }


async def test_a_members_budget_error_fails_the_team(provider, start_call):
    provider.script = build_reply_sequence(
        DELEGATE_REPLY, build_gateway_error_reply("budget_exceeded", 402), FINDING_JSON
    )
    with pytest.raises(Exception) as raised:
        await start_call(create_specialist(build_team()), INQUIRY)
    assert find_gateway_error(raised.value) == ("budget_exceeded", "Refused.")
    assert len(provider.requests) == 2


async def test_a_workflow_runs_functions_and_dynamically_created_agents(provider, start_call, list_spans):
    async def prepare_input(step_input):
        assert step_input.input == INQUIRY
        events = [event async for event in Agent(name="streamer").arun("Prepare.", stream=True)]
        return StepOutput(content="".join(event.content or "" for event in events))

    provider.script = build_reply_sequence("All is prepared.", FINDING_JSON)
    workflow = Workflow(steps=[prepare_input, Step(name="score", agent=Agent(name="scorer", output_schema=Finding))])
    assert await start_call(create_specialist(workflow), INQUIRY) == FINDING
    assert "All is prepared." in provider.requests[1].text
    assert list_spans() == {
        ("node prepare_input", None),
        ("invoke_agent streamer", "node prepare_input"),
        ("node score", None),
        ("invoke_agent scorer", "node score"),
    }


async def test_a_failed_step_fails_the_workflow_and_is_not_run_again(provider, start_call):
    runs = []

    def raise_error(step_input):
        runs.append(1)
        raise ValueError("No ledger.")

    with pytest.raises(Exception, match="No ledger"):
        await start_call(create_specialist(Workflow(steps=[Step(executor=raise_error)])), INQUIRY)
    assert runs == [1]

    provider.script = build_reply_sequence(build_gateway_error_reply("model_rejected", 400), FINDING_JSON)
    workflow = Workflow(steps=[Parallel(Step(name="first", agent=Agent())), Step(name="second", agent=Agent())])
    with pytest.raises(ReciboError, match="model_rejected"):
        await start_call(create_specialist(workflow), INQUIRY)
    assert len(provider.requests) == 1


async def test_the_error_of_a_skipped_step_is_never_the_output(provider, start_call):
    provider.script = lambda request: FINDING_JSON
    optional = Step(name="optional", executor=lambda step_input: 1 / 0, skip_on_failure=True)
    assert await start_call(create_specialist(Workflow(steps=[optional, Agent()])), INQUIRY) == FINDING
    with pytest.raises(ReciboError, match="division by zero"):
        await start_call(create_specialist(Workflow(steps=[Agent(), optional])), INQUIRY)


async def test_the_session_id_is_the_conversation_id(provider, start_call):
    provider.script = lambda request: FINDING_JSON
    specialist = create_specialist(Agent(db=InMemoryDb(), add_history_to_context=True))
    for text, conversation_id in [("first", "a"), ("second", "b"), ("third", "a")]:
        await start_call(specialist, INQUIRY.model_copy(update={"text": text}), conversation_id)
    assert "first" in provider.requests[2].text
    assert "second" not in provider.requests[2].text


async def test_shared_knowledge_is_searched_with_each_calls_own_key(provider, start_call, tmp_path):
    knowledge = Knowledge(
        vector_db=LanceDb(uri=tmp_path, table_name="notes", embedder=agno_embedder("e", dimensions=8))
    )

    async def load_knowledge(step_input):
        await knowledge.ainsert(text_content="The limit is seven.")
        return StepOutput(content=FINDING)

    provider.script = lambda request: FINDING_JSON
    await start_call(create_specialist(Workflow(steps=[load_knowledge])), INQUIRY, "loader")
    await start_call(create_specialist(Agent(knowledge=knowledge, add_knowledge_to_context=True)), INQUIRY, "reader")
    assert "The limit is seven." in provider.requests[-1].text
    keys = {request.headers["authorization"] for request in provider.requests if request.body["model"] == "e"}
    assert keys == {"Bearer key-of-loader", "Bearer key-of-reader"}


async def test_the_gateway_replaces_a_user_configured_model(provider, start_call):
    provider.script = lambda request: FINDING_JSON
    user_model = OpenAIChat(id="own", base_url="http://127.0.0.1:0/v1", api_key="own", temperature=0.25)
    agent = Agent(model=user_model, parser_model=user_model, output_schema=Finding)
    await start_call(create_specialist(agent), INQUIRY)
    assert [(request.body["model"], request.body["temperature"]) for request in provider.requests] == [
        ("main", 0.25)
    ] * 2
    assert agent.model is user_model

    gateway_specialist = agno_specialist(
        probe, lambda ctx: Agent(model=OpenAILike(id="cheap", base_url=ctx.model.base_url))
    )
    await start_call(gateway_specialist, INQUIRY)
    assert provider.requests[-1].body["model"] == "cheap"


async def test_a_tool_reads_its_own_calls_input(provider, start_call):
    def get_marker() -> str:
        return current_input(probe).marker

    def generate_reply(request):
        if not request.tool_results:
            return Reply(tool_calls=[ToolCall("get_marker")])
        return Finding(marker=request.tool_results[0], score=7).model_dump_json()

    provider.script, specialist = generate_reply, create_specialist(Agent(tools=[get_marker]))
    findings = await asyncio.gather(
        *(start_call(specialist, INQUIRY.model_copy(update={"marker": marker}), marker) for marker in "abc")
    )
    assert [finding.marker for finding in findings] == ["a", "b", "c"]
    with pytest.raises(UsageError, match="only while an adapter serves a call"):
        get_marker()


async def test_a_pause_for_human_input_is_not_retryable(provider, start_call):
    provider.script = build_reply_sequence(LOOK_UP_REPLY)
    with pytest.raises(NonRetryable, match="`ask` in a tool"):
        await start_call(create_specialist(Agent(tools=[tool(requires_confirmation=True)(look_up)])), INQUIRY)


async def test_a_decision_model_is_rejected_instead_of_replaced_by_a_chat_engine(provider, start_call):
    agent = Agent(model=DecisionModel(id="router", base_url=provider.base_url))
    with pytest.raises(NonRetryable, match="decision model 'router'"):
        await start_call(create_specialist(agent), INQUIRY)
    assert provider.requests == []


async def test_calls_that_use_a_global_agent_do_not_share_its_history(provider, start_call):
    shared_agent = Agent(name="shared", db=InMemoryDb(), add_history_to_context=True)
    prompts = iter(["First caller.", "First caller again.", "Second caller.", "Second caller again."])

    async def run_shared_agent(step_input):
        await shared_agent.arun(next(prompts))
        return StepOutput(content=(await shared_agent.arun(next(prompts))).content)

    provider.script = lambda request: FINDING_JSON
    for _ in range(2):
        assert await start_call(create_specialist(Workflow(steps=[run_shared_agent])), INQUIRY) == FINDING
    assert ["First caller." in request.text for request in provider.requests] == [True, True, False, False]

"""Behaviour specific to the CrewAI adapter: flows, managers, task schemas and models."""

import asyncio
import threading

import pytest
from pydantic import BaseModel

from recibo import InvalidOutput, crewai_llm, crewai_specialist
from recibo.testing import Finding, Reply, ToolCall, look_up, probe
from recibo_contracts.model_tokens import find_gateway_error
from tests.support.adapters.helpers import (
    FINDING,
    FINDING_JSON,
    INQUIRY,
    build_gateway_error_reply,
    build_reply_sequence,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai.*")


@pytest.fixture(scope="module")
def crewai():
    """Import CrewAI with its telemetry disabled. A module-level import would run in every test process."""
    crewai_llm()
    import crewai.flow
    import crewai.tools

    return crewai


@pytest.fixture
def build_crew(crewai):
    def build_crew(agent=None, task=None, **options):
        clerk = crewai.Agent(role="clerk", goal="Score.", backstory="Careful.", **agent or {})
        score = crewai.Task(description="Score it.", expected_output="A score.", **{"agent": clerk} | (task or {}))
        return crewai.Crew(agents=[clerk], tasks=[score], **options)

    return build_crew


def create_specialist(shared_instance):
    return crewai_specialist(probe, lambda ctx: shared_instance)


async def test_a_crew_with_no_placeholder_still_gets_the_input_and_the_schema(provider, start_call, build_crew):
    provider.script = build_reply_sequence(FINDING_JSON)
    crew = build_crew()
    assert await start_call(create_specialist(crew), INQUIRY) == FINDING
    assert INQUIRY.model_dump_json() in provider.requests[0].text
    assert probe.output.validation_schema.text in provider.requests[0].text
    assert crew.tasks[0].description == "Score it."


@pytest.mark.parametrize(
    "replies", [[FINDING_JSON], [f"```json\n{FINDING_JSON}\n```"], [FINDING_JSON[:-3], FINDING_JSON]]
)
async def test_a_tasks_schema_is_used_and_its_output_is_repaired(provider, start_call, build_crew, replies):
    provider.script = build_reply_sequence(*replies)
    assert await start_call(create_specialist(build_crew(task={"output_pydantic": Finding})), INQUIRY) == FINDING
    assert provider.requests[0].body["response_format"]["type"] == "json_schema"
    assert len(provider.requests) == len(replies)


async def test_prose_for_a_task_with_a_schema_raises_invalid_output(provider, start_call, build_crew):
    provider.script = lambda request: "Seven."
    with pytest.raises(InvalidOutput):
        await start_call(create_specialist(build_crew(task={"output_pydantic": Finding})), INQUIRY)
    assert len(provider.requests) <= 6


async def test_a_manager_and_its_coworker_use_the_gateway_and_are_traced(
    provider, start_call, crewai, build_crew, list_spans
):
    tool_call = ToolCall("delegate_work_to_coworker", {"task": "Score.", "context": "None.", "coworker": "clerk"})
    provider.script = build_reply_sequence(Reply(tool_calls=[tool_call]), "Seven.", FINDING_JSON)
    user_llm = crewai.LLM(
        model="own", provider="openai", base_url="http://127.0.0.1:0/v1", api_key="own", temperature=0.25
    )
    crew = build_crew({"llm": crewai_llm("cheap")}, {"agent": None}, process="hierarchical", manager_llm=user_llm)
    assert await start_call(create_specialist(crew), INQUIRY) == FINDING
    request_parameters = [(request.body["model"], request.body.get("temperature")) for request in provider.requests]
    assert request_parameters == [("main", 0.25), ("cheap", None), ("main", 0.25)]
    assert list_spans() == {
        ("invoke_agent Crew Manager", None),
        ("execute_tool delegate_work_to_coworker", "invoke_agent Crew Manager"),
        ("invoke_agent clerk", "execute_tool delegate_work_to_coworker"),
    }


async def test_a_rate_limit_error_is_not_retried(provider, start_call, build_crew):
    provider.script = lambda request: build_gateway_error_reply("model_unavailable", 429)
    with pytest.raises(Exception) as raised:
        await start_call(create_specialist(build_crew()), INQUIRY)
    assert find_gateway_error(raised.value)[0] == "model_unavailable"
    assert len(provider.requests) == 1


async def test_an_asynchronous_task_inherits_the_call_context(provider, start_call, crewai, build_crew):
    provider.script = build_reply_sequence(Reply(tool_calls=[ToolCall("look_up", {"key": "k"})]), FINDING_JSON)
    crew = build_crew({"tools": [crewai.tools.tool("look_up")(look_up)]}, {"async_execution": True})
    assert await start_call(create_specialist(crew), INQUIRY) == FINDING


async def test_one_flow_serves_concurrent_calls_with_dynamically_created_crews(
    provider, start_call, crewai, build_crew, list_spans
):
    barrier = threading.Barrier(3, timeout=60)

    class State(BaseModel):
        marker: str = ""
        notes: list[str] = []

    class Scoring(crewai.Flow[State]):
        def __init__(self, score):
            super().__init__()
            self._score = score

        @crewai.flow.start()
        def consult(self):
            self.state.notes.append(build_crew().kickoff().raw)
            barrier.wait()

        @crewai.flow.listen(consult)
        async def conclude(self):
            self.state.notes.append((await build_crew().agents[0].kickoff_async("Well?")).raw)
            return {"marker": f"{self.state.marker} {' '.join(self.state.notes)}", "score": self._score}

    provider.script = lambda request: request.headers["authorization"].rpartition("-")[2]
    flow = Scoring(7)
    calls = [
        start_call(create_specialist(flow), INQUIRY.model_copy(update={"marker": marker}), marker) for marker in "abc"
    ]
    assert await asyncio.gather(*calls) == [Finding(marker=f"{marker} {marker} {marker}", score=7) for marker in "abc"]
    assert flow.state.notes == []
    assert {name for name, parent in list_spans() if parent is None} == {"node consult", "node conclude"}


async def test_a_cancelled_flow_starts_no_further_method(start_call, crewai):
    started, cancelled, threads, executed_methods = threading.Event(), threading.Event(), [], []

    class Slow(crewai.Flow):
        @crewai.flow.start()
        def first(self):
            threads.append(threading.current_thread())
            started.set()
            cancelled.wait(60)

        @crewai.flow.listen(first)
        def second(self):
            executed_methods.append("second")

    call = start_call(crewai_specialist(probe, lambda ctx: Slow()), INQUIRY)
    await asyncio.to_thread(started.wait, 60)
    call.cancel()
    await asyncio.wait([call])
    cancelled.set()
    await asyncio.to_thread(threads[0].join, 60)  # The thread exits when the flow's event loop closes.
    assert (executed_methods, threads[0].is_alive()) == ([], False)


async def test_calls_that_use_a_global_crew_agent_or_flow_do_not_share_data(provider, start_call, crewai):
    names, both_interpolated = iter(["alice", "bob"]), threading.Barrier(2, timeout=30)

    class SynchronizedTask(crewai.Task):
        def interpolate_inputs_and_add_conversation_history(self, inputs):
            super().interpolate_inputs_and_add_conversation_history(inputs)
            both_interpolated.wait()

    class NameLog(crewai.Flow):
        @crewai.flow.start()
        def append_name(self):
            self.state.setdefault("names", []).append(self.state["name"])
            return list(self.state["names"])

    clerk = crewai.Agent(role="clerk", goal="Score.", backstory="Careful.")
    score = SynchronizedTask(description="Score {name}.", expected_output="A score.", agent=clerk)
    shared_crew, shared_flow, logs = crewai.Crew(agents=[clerk], tasks=[score]), NameLog(), []

    class Review(crewai.Flow):
        @crewai.flow.start()
        def review(self):
            name = next(names)
            shared_crew.kickoff({"name": name})
            logs.append(shared_flow.kickoff({"name": name}))
            return clerk.kickoff(f"Check {name}.").raw

    provider.script = lambda request: FINDING_JSON
    assert await asyncio.gather(*(start_call(create_specialist(Review()), INQUIRY) for _ in range(2))) == [FINDING] * 2
    mentions = [[name for name in ("alice", "bob") if name in request.text] for request in provider.requests]
    assert sorted(mentions) == [["alice"], ["alice"], ["bob"], ["bob"]]
    assert sorted(logs) == [["alice"], ["bob"]]

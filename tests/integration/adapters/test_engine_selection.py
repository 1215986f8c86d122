"""An agent's own model or embedder uses the engine with its provider and model, and fails the call without one."""

import functools
import importlib

import pytest
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.knowledge import Knowledge
from agno.knowledge.embedder.openai import OpenAIEmbedder
from agno.memory import MemoryManager
from agno.models.message import Message
from agno.models.openai import OpenAIChat, OpenAIResponses
from agno.team import Team
from agno.vectordb.lancedb import LanceDb
from agno.workflow import StepOutput, Workflow

from recibo import NonRetryable, agno_specialist, crewai_llm, crewai_specialist
from recibo.adapters.engine_selection import select_embedding_engine, select_engine
from recibo.adapters.run import adapt
from recibo.handlers import EngineModel
from recibo.testing import Reply, ToolCall, probe
from tests.support.adapters.helpers import FINDING, FINDING_JSON, INQUIRY, build_reply_sequence

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai.*")

CLOSED_URL = "http://127.0.0.1:0/v1"
ENGINES = {
    "main": EngineModel("openai", "gpt-5-mini"),
    "proxy": EngineModel("openai-compatible", "gpt-4.1", "http://127.0.0.1:1/v1"),
    "second": EngineModel("openai", "gpt-4.1"),
    "claude": EngineModel("anthropic", "claude-haiku-4-5"),
    "gemini": EngineModel("google", "gemini-2.5-flash"),
    "vectors": EngineModel("openai", "text-embedding-3-small"),
}


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    """Remove provider keys, as a worker does, and point every client that is not replaced at a closed port."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", CLOSED_URL)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", CLOSED_URL)
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))


@pytest.fixture
def call_specialist(provider, start_call):
    provider.script = lambda request: FINDING_JSON
    return functools.partial(start_call, input=INQUIRY, engines=ENGINES)


@pytest.fixture(scope="module")
def crewai():
    crewai_llm()
    return importlib.import_module("crewai")


def list_engines(provider):
    return [request.body["model"] for request in provider.requests]


async def select_in_call(call_specialist, select, arguments, **model_fields):
    async def run_attempt(run):
        return FINDING.model_copy(update={"marker": str(select(run, *arguments))})

    return (await call_specialist(adapt(probe, run_attempt), **model_fields)).marker


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("OpenAI", "gpt-4.1"), "second"),
        (("OpenAI", "gpt-4.1", "http://127.0.0.1:1/v1/"), "proxy"),
        (("Azure", "gpt-4.1"), "proxy"),
        (("gemini", "gemini-2.5-flash"), "gemini"),
    ],
)
async def test_the_engine_with_the_address_or_else_the_provider_is_selected(call_specialist, arguments, expected):
    assert await select_in_call(call_specialist, select_engine, arguments, replace_models=True) == expected


async def test_a_model_with_no_engine_fails_the_call_unless_the_entry_opts_in(call_specialist):
    arguments = ("Anthropic", "gpt-5-mini")
    with pytest.raises(NonRetryable, match=r"\{provider: anthropic, model: gpt-5-mini\}.*`replace_models: true`"):
        await select_in_call(call_specialist, select_engine, arguments)
    assert await select_in_call(call_specialist, select_engine, arguments, replace_models=True) == "main"


async def test_an_embedder_is_never_replaced(call_specialist):
    arguments = ("openai", "text-embedding-3-large")
    with pytest.raises(NonRetryable, match="`allow_direct_requests: true`"):
        await select_in_call(call_specialist, select_embedding_engine, arguments, replace_models=True)
    assert (
        await select_in_call(call_specialist, select_embedding_engine, arguments, allow_direct_requests=True) == "None"
    )


AGNO_ROLES = {
    "model": lambda model: Agent(model=model),
    "parser": lambda model: Agent(parser_model=model, output_schema=type(FINDING)),
    "output": lambda model: Agent(output_model=model),
    "memory": lambda model: Agent(
        db=InMemoryDb(), memory_manager=MemoryManager(model=model), update_memory_on_run=True
    ),
    "workflow function": lambda model: build_workflow(model),
}


def build_workflow(model):
    async def request_score(step_input):
        return StepOutput(content=(await model.aresponse([Message(role="user", content="Score it.")])).content)

    return Workflow(steps=[request_score])


@pytest.mark.parametrize("role", AGNO_ROLES)
async def test_each_agno_model_needs_an_engine(provider, call_specialist, role):
    def create_specialist(model_name):
        return agno_specialist(probe, lambda ctx: AGNO_ROLES[role](OpenAIResponses(id=model_name, temperature=0.25)))

    with pytest.raises(NonRetryable, match="model 'gpt-4o'"):
        await call_specialist(create_specialist("gpt-4o"))
    assert provider.requests == []
    await call_specialist(create_specialist("gpt-4.1"))
    assert {request.body["temperature"] for request in provider.requests if request.body["model"] == "second"} == {0.25}


async def test_an_agno_reasoning_model_needs_an_engine(provider, call_specialist):
    specialist = agno_specialist(probe, lambda ctx: Agent(reasoning_model=OpenAIChat(id="o3")))
    with pytest.raises(NonRetryable, match="model 'o3'"):
        await call_specialist(specialist)
    await call_specialist(specialist, engines=ENGINES | {"thinker": EngineModel("openai", "o3")})
    assert list_engines(provider) == ["thinker", "main"]


async def test_an_agno_team_member_uses_the_engine_of_its_model(provider, call_specialist):
    delegation = Reply(tool_calls=[ToolCall("delegate_task_to_member", {"member_id": "clerk", "task": "Look."})])
    provider.script = build_reply_sequence(delegation, "Seven.", FINDING_JSON)
    members = [Agent(name="clerk", model="anthropic:claude-haiku-4-5")]
    await call_specialist(agno_specialist(probe, lambda ctx: Team(members=members)))
    assert list_engines(provider) == ["main", "claude", "main"]


async def test_an_agno_embedder_needs_an_engine(provider, call_specialist, tmp_path):
    knowledge = Knowledge(vector_db=LanceDb(uri=tmp_path, table_name="notes", embedder=OpenAIEmbedder(dimensions=8)))
    specialist = agno_specialist(probe, lambda ctx: Agent(knowledge=knowledge, add_knowledge_to_context=True))
    await call_specialist(specialist)
    assert list_engines(provider) == ["vectors", "main"]
    assert provider.requests[0].body["dimensions"] == 8
    with pytest.raises(NonRetryable, match="model 'text-embedding-3-small'"):
        await call_specialist(specialist, engines={"main": ENGINES["main"]})


def create_crew_specialist(crewai, agent_options=None, task_options=None, **crew_options):
    clerk = crewai.Agent(role="clerk", goal="Score.", backstory="Careful.", **agent_options or {})
    task = crewai.Task(description="Score it.", expected_output="A score.", agent=clerk, **task_options or {})
    crew = crewai.Crew(agents=[clerk], tasks=[task], **crew_options)
    return crewai_specialist(probe, lambda ctx: crew)


async def test_crewais_default_model_is_replaced_only_if_the_agent_does_not_name_it(provider, call_specialist, crewai):
    await call_specialist(create_crew_specialist(crewai))
    await call_specialist(create_crew_specialist(crewai, {"llm": "anthropic/claude-haiku-4-5"}))
    assert list_engines(provider) == ["main", "claude"]
    with pytest.raises(NonRetryable, match=crewai.constants.DEFAULT_LLM_MODEL):
        await call_specialist(create_crew_specialist(crewai, {"llm": crewai.constants.DEFAULT_LLM_MODEL}))


@pytest.mark.parametrize(
    "options",
    [
        {"process": "hierarchical", "manager_llm": "gpt-4o"},
        {"planning": True, "planning_llm": "gpt-4o"},
        {"agent_options": {"function_calling_llm": "gpt-4o"}},
    ],
)
async def test_each_crewai_model_needs_an_engine(provider, call_specialist, crewai, options):
    with pytest.raises(NonRetryable, match="model 'gpt-4o'"):
        await call_specialist(create_crew_specialist(crewai, **options))
    assert provider.requests == []


@pytest.mark.parametrize(("model", "expected"), [("gpt-4.1", "second"), ("anthropic/claude-haiku-4-5", "claude")])
async def test_an_llm_that_a_crewai_flow_calls_uses_its_engine(provider, call_specialist, crewai, model, expected):
    class ScoringFlow(crewai.Flow):
        @crewai.flow.start()
        def score(self):
            return crewai.LLM(model=model).call("Score it.")

    assert await call_specialist(crewai_specialist(probe, lambda ctx: ScoringFlow())) == FINDING
    assert list_engines(provider) == [expected]


async def test_a_crewai_memory_needs_engines_for_its_model_and_its_embedder(provider, call_specialist, crewai):
    def create_specialist():
        return create_crew_specialist(crewai, memory=True, chat_llm="gpt-4.1")

    with pytest.raises(NonRetryable, match="model 'text-embedding-3-large'"):
        await call_specialist(create_specialist())
    provider.requests.clear()
    engines = ENGINES | {"large": EngineModel("openai", "text-embedding-3-large")}
    await call_specialist(create_specialist(), engines=engines)
    assert set(list_engines(provider)) == {"main", "second", "large"}


@pytest.mark.parametrize(("engine", "expected"), [(None, True), ("claude", True), ("vectors", False)])
async def test_crewai_detects_image_support_from_the_engines_model(call_specialist, crewai, engine, expected):
    marker = await select_in_call(call_specialist, lambda run: crewai_llm(engine).supports_multimodal(), ())
    assert marker == str(expected)


async def test_crewai_sends_the_effort_and_the_system_message_to_any_engine(call_specialist, provider, crewai):
    llm = crewai.LLM(model="openai/gpt-5-mini", reasoning_effort="low")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Score it."}]

    async def run_attempt(run):
        return await llm.acall(messages)

    await call_specialist(adapt(probe, run_attempt), engines={"demo1": ENGINES["main"]})
    body = provider.requests[0].body
    assert (body["model"], body["reasoning_effort"], body["messages"]) == ("demo1", "low", messages)

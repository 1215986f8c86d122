"""State that LangGraph keeps only in memory survives a park: untracked values, attempt counts and cache misses."""

import operator
import threading
from typing import Annotated, Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, ToolCallLimitMiddleware
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import UntrackedValue
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import CachePolicy, RetryPolicy, Send, interrupt

from recibo import Effect, ask, model_access, perform
from recibo.testing import Mesh, Provider
from tests.support.orchestrator.crashes import crash_after_each_call
from tests.support.orchestrator.generated_graphs import ScriptedModel

pay = Effect("pay", str, str, repeatable=True)
SECRETS = {"text": "hunter2", "key": {"hunter2": 1}, "number": 73914628, "lock": threading.Lock()}


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Annotated[Any, UntrackedValue]


def build_sequence(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def count_parks(run):
    return sum(event.type == "execution.parked" for event in run.events)


@pytest.mark.parametrize("middleware_class", [ModelCallLimitMiddleware, ToolCallLimitMiddleware])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_run_limit_is_enforced_across_parks_and_resets_for_the_next_execution(middleware_class, is_nested):
    payments = []

    @tool
    async def send(label: str) -> str:
        """Apply an effect."""
        return await perform(pay, label)

    graph = create_agent(
        ScriptedModel(turns=[["send"]] * 9), [send], middleware=[middleware_class(run_limit=2, exit_behavior="end")]
    )
    if is_nested:
        graph = StateGraph(graph.builder.input_schema).add_node("agent", graph).add_edge(START, "agent")
    with Mesh(flows={"flow": graph}, handlers={pay: lambda label, ctx: payments.append(label) or "ok"}) as mesh:
        for expected_count in (2, 4):
            run = mesh.start("flow", {"messages": [{"role": "user", "content": "Pay."}]}, conversation_id="one")
            assert (run.status, len(payments), count_parks(run)) == ("completed", expected_count, 2)


def build_read_back_graph(location, value):
    """Return a graph that writes `value`, waits for an answer, and logs whether it reads the same value back.

    `location` selects where LangGraph holds the value during the wait.
    """

    async def write_value(state):
        return {"value": value}

    async def wait_for_answer(state):
        await ask("Go on?", str)

    async def read_value(state):
        return {"log": [state.get("value") == value]}

    async def wait_and_read(state):
        await wait_for_answer(state)
        return await read_value(state)

    async def invoke_and_wait(state):
        output = await build_sequence(write_value, read_value).compile().ainvoke({})
        interrupt("Go on?")
        return await read_value(output)

    match location:
        case "checkpoint":
            return build_sequence(write_value, wait_for_answer, read_value)
        case "pending write":
            return build_sequence(wait_for_answer, read_value).add_node(write_value).add_edge(START, "write_value")
        case "send":
            graph = build_sequence(write_value).add_node(wait_and_read)
            return graph.add_conditional_edges("write_value", lambda state: [Send("wait_and_read", state)])
        case "pending send":
            graph = (
                build_sequence(wait_for_answer)
                .add_node(write_value)
                .add_node(read_value)
                .add_edge(START, "write_value")
            )
            return graph.add_conditional_edges("write_value", lambda state: [Send("read_value", state)])
        case "subgraph input":
            subgraph = build_sequence(wait_for_answer, read_value).compile()
            return build_sequence(write_value).add_node("subgraph", subgraph).add_edge("write_value", "subgraph")
        case "subgraph output":
            return build_sequence(invoke_and_wait)


LOCATIONS = ["checkpoint", "pending write", "send", "pending send", "subgraph input", "subgraph output"]


@pytest.mark.parametrize("location", LOCATIONS)
def test_a_small_untracked_value_survives_a_park(location):
    with Mesh(flows={"flow": build_read_back_graph(location, 7)}) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        assert (run.output["log"], count_parks(run)) == ([True], 1)


@pytest.mark.parametrize(
    ("location", "secret_kind"),
    [*((location, "text") for location in LOCATIONS), *(("subgraph input", kind) for kind in SECRETS)],
)
def test_a_potentially_secret_untracked_value_keeps_the_execution_in_memory_and_is_never_stored(location, secret_kind):
    graph = build_read_back_graph(location, SECRETS[secret_kind])
    graph.output_schema = TypedDict("Output", {"log": Annotated[list, operator.add]})
    graph._add_schema(graph.output_schema)
    with Mesh(flows={"flow": graph}) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        assert (run.output["log"], count_parks(run)) == ([True], 0)
        database_dump = repr(vars(mesh._driver.scheduler.database._tables))
    assert "Go on?" in database_dump
    assert [text for text in ("hunter2", "73914628", repr((73914628).to_bytes(4))[2:-1]) if text in database_dump] == []


def test_an_untracked_value_lost_in_a_crash_is_reported_once(monkeypatch):
    crash_after_each_call(monkeypatch)
    with Mesh(flows={"flow": build_read_back_graph("checkpoint", "hunter2")}) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        assert run.output == {"log": [False]}
        assert [call.output["lost"] for call in run.calls if call.name == "(untracked)"] == [["value"]]


def build_retried_graph(node):
    retry_policy = RetryPolicy(initial_interval=0, jitter=False, max_attempts=3)
    return StateGraph(State).add_node(node, retry_policy=retry_policy).add_edge(START, node.__name__)


def test_a_retry_policy_keeps_its_attempt_count_across_parks_until_an_operator_retries():
    failed_attempts, start_times = [], set()

    async def fail_after_question(state):
        execution_info = get_runtime().execution_info
        for index in range(len(failed_attempts) + 1):
            await ask(f"Question {index}?", str)
        failed_attempts.append(execution_info.node_attempt)
        start_times.add(execution_info.node_first_attempt_time)
        raise ConnectionError

    with Mesh(flows={"flow": build_retried_graph(fail_after_question)}) as mesh:
        run = mesh.start("flow")
        for _ in range(3):
            mesh.answer("yes")
        assert (run.status, failed_attempts, len(start_times)) == ("failed", [1, 2, 3], 1)
        failed_attempts.clear()
        run.retry()
        assert failed_attempts == [1, 2, 3]


def test_a_resumed_attempt_keeps_its_own_model_responses():
    async def request_model_access(state):
        access = await model_access()
        if get_runtime().execution_info.node_attempt == 1:
            raise ConnectionError
        await ask("Go on?", str)
        return {"log": [access.api_key]}

    with (
        Provider(lambda request: "1") as provider,
        Mesh(flows={"flow": build_retried_graph(request_model_access)}, provider=provider) as mesh,
    ):
        run = mesh.start("flow")
        mesh.answer("yes")
        _, second_attempt_call_id = (call.id for call in run.calls if call.name == "(model)")
        assert run.output["log"][0].startswith(second_attempt_call_id)


def test_a_parked_node_ignores_a_cache_entry_that_another_execution_has_written():
    async def ask_name(state):
        return {"log": [await ask("Name?", str)]}

    graph = StateGraph(State).add_node(ask_name, cache_policy=CachePolicy()).add_edge(START, "ask_name")
    with Mesh(flows={"flow": graph.compile(cache=InMemoryCache())}) as mesh:
        first, second = mesh.start("flow"), mesh.start("flow")
        mesh.answer("Ana", first)
        mesh.answer("Ben", second)
        assert [run.output["log"] for run in (first, second, mesh.start("flow"))] == [["Ana"], ["Ben"], ["Ben"]]

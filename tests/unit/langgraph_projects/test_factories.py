"""Graph factories that read the run's config or runtime, or are context managers."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any, TypedDict

import pytest
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph_sdk.runtime import ServerRuntime
from pydantic import BaseModel

from recibo import wait_for
from recibo.testing import Mesh, NotDeterministic
from recibo_contracts.errors import SetupError


class State(TypedDict, total=False):
    result: Any


@dataclass
class Context:
    tone: str = "calm"


def build_waiting_graph(result, node_name="emit", **options):
    async def emit(state):
        await wait_for("go", str)
        return {"result": result}

    return StateGraph(State, **options).add_node(node_name, emit).add_edge(START, node_name)


def test_each_execution_gets_the_graph_of_its_own_config():
    def make_graph(config: RunnableConfig):
        values = config["configurable"]
        return build_waiting_graph([values.get("model", "small"), values["langgraph_auth_user"].identity])

    with Mesh(flows={"f": make_graph}) as mesh:
        runs = [mesh.start("f", by="ana", context={"model": "large"}), mesh.start("f", by="bo")]
        for run in runs:
            run.signal("go", "now")
        assert [run.output["result"] for run in runs] == [["large", "ana"], ["small", "bo"]]


def test_a_context_manager_is_exited_at_a_park_and_entered_again():
    events = []

    @contextlib.asynccontextmanager
    async def make_graph(runtime: ServerRuntime[Context]):
        if not (execution := runtime.execution_runtime):
            yield build_waiting_graph(None, "default", context_schema=Context)
            return
        await asyncio.sleep(0.01)
        events.append("enter")
        yield build_waiting_graph([execution.context.tone, runtime.ensure_user().identity], context_schema=Context)
        events.append("exit")
        raise ConnectionError("The failure of an exit must not fail the execution.")

    with Mesh(flows={"f": make_graph}) as mesh:
        run = mesh.start("f", by="ana", context={"tone": "brisk"})
        assert events == ["enter", "exit"]
        run.signal("go", "now")
        assert (run.output, events) == ({"result": ["brisk", "ana"]}, ["enter", "exit"] * 2)


def test_a_class_that_the_factory_defines_survives_a_park():
    @contextlib.contextmanager
    def make_graph():
        class Verdict(BaseModel):
            urgent: bool

        async def check(state):
            await wait_for("go", str)
            return {"result": isinstance(state["result"], Verdict)}

        nodes = [("decide", lambda state: {"result": Verdict(urgent=True)}), ("check", check)]
        yield StateGraph(State).add_sequence(nodes).add_edge(START, "decide")

    with Mesh(flows={"f": make_graph}) as mesh:
        run = mesh.start("f")
        run.signal("go", "now")
        assert run.output == {"result": True}


@pytest.mark.parametrize(("node_name", "message"), [("renamed", "other nodes or edges"), (None, "failed when")])
def test_an_execution_stops_until_its_factory_returns_the_same_graph(node_name, message):
    node_names = ["emit"]

    def make_graph(config):
        return build_waiting_graph("done", node_names[-1].lower())

    with Mesh(flows={"f": make_graph}) as mesh:
        run = mesh.start("f")
        node_names.append(node_name)
        with pytest.raises(NotDeterministic, match=message):
            run.signal("go", "now")
        node_names.pop()
        run.retry()
        assert run.output == {"result": "done"}


def test_a_factory_without_parameters_is_called_once():
    calls = []

    def make_graph():
        calls.append(None)
        return build_waiting_graph("done")

    with Mesh(flows={"f": make_graph}) as mesh:
        mesh.start("f").signal("go", "now")
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("factory", "message"),
    [(lambda config: config["configurable"]["model"], "Give each value a default"), (lambda model: None, "`model`")],
)
def test_a_factory_that_cannot_build_a_default_graph_is_a_setup_error(factory, message):
    with pytest.raises(SetupError, match=message):
        Mesh(flows={"f": factory})

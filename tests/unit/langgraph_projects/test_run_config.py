"""A run's config and context reach the graph's code, and a caller can't set a reserved key."""

from dataclasses import dataclass
from typing import Any, TypedDict

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from recibo import wait_for
from recibo.testing import Mesh
from recibo_api.operations.run_config import resolve_run_config
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Forbidden, InvalidPayload

STARTER = Principal(name="sam", roles=("starter",))
INTEGRATION = Principal(name="web", roles=("starter", "integration"))


class State(TypedDict, total=False):
    result: Any


def build_graph(node, **options):
    return StateGraph(State, **options).add_node("node", node).add_edge(START, "node").compile()


@tool
def read_user_id(config: RunnableConfig) -> str:
    """Return the configured user id."""
    return config["configurable"].get("user_id", "default")


@pytest.mark.parametrize("options", [{"context": {"user_id": "u-7"}}, {"config": {"configurable": {"user_id": "u-7"}}}])
def test_a_value_reaches_a_tool_in_a_subgraph_after_a_park(options):
    async def call_tool(state):
        await wait_for("go", str)
        return {"result": await read_user_id.ainvoke({})}

    with Mesh(flows={"f": build_graph(build_graph(call_tool))}) as mesh:
        run = mesh.start("f", **options)
        run.signal("go", "now")
        assert run.output == {"result": "u-7"}


def test_tags_metadata_and_the_recursion_limit_apply():
    def read_config(state, config: RunnableConfig):
        return {"result": ["beta" in config["tags"], config["metadata"]["team"]]}

    loop = StateGraph(State).add_node("node", lambda state: {}).add_edge(START, "node").add_edge("node", "node")
    with Mesh(flows={"f": build_graph(read_config), "loop": loop}) as mesh:
        assert mesh.start("f", config={"tags": ["beta"], "metadata": {"team": "a"}}).output == {"result": [True, "a"]}
        assert "limit of 3" in mesh.start("loop", config={"recursion_limit": 3}).error.message


@pytest.mark.parametrize("source", ["context", "config"])
def test_a_caller_cannot_set_a_reserved_key(source):
    keys = ["thread_id", "graph_id", "langgraph_auth_user_id", "langgraph_auth_permissions", "checkpoint_ns"]
    forged = dict.fromkeys([*keys, "langgraph_auth_user", "__pregel_checkpointer", "checkpoint_id"], "forged")

    def read_config(state, config: RunnableConfig, runtime: Runtime):
        return {"result": [runtime.server_info.user.identity, *(config["configurable"][key] for key in keys[:-1])]}

    values = forged if source == "context" else {"configurable": forged, "metadata": {"run_id": "forged"}}
    with Mesh(flows={"f": build_graph(read_config)}) as mesh:
        run = mesh.start("f", by="sam", roles=["starter"], conversation_id="c", **{source: values})
        assert run.output == {"result": ["sam", "c", "f", "sam", ["starter"]]}


def test_the_context_has_the_configurable_values_that_its_schema_declares():
    @dataclass
    class Context:
        caller: str
        model: str = "small"

    def read_context(state, runtime: Runtime[Context]):
        return {"result": [runtime.context.caller, runtime.context.model]}

    config = {"configurable": {"model": "large", "caller": "forged", "undeclared": 1}}
    with Mesh(flows={"f": build_graph(read_context, context_schema=Context)}) as mesh:
        assert mesh.start("f", by="sam", config=config).output == {"result": ["sam", "large"]}


def test_a_run_overrides_its_assistant():
    config = resolve_run_config(
        INTEGRATION,
        config={"configurable": {"b": 2}, "tags": ["y"]},
        context={"c": 2, "langgraph_auth_user": "forged"},
        default_config={"configurable": {"a": 1}, "tags": ["x"], "recursion_limit": 9},
        default_context={"b": 1, "c": 1},
    )
    assert (config.configurable, config.tags, config.recursion_limit) == ({"a": 1, "b": 2, "c": 2}, ("x", "y"), 9)


def test_only_an_integration_sets_values():
    assert resolve_run_config(STARTER, config={"configurable": {"thread_id": "t"}}).configurable == {}
    with pytest.raises(Forbidden, match="integration"):
        resolve_run_config(STARTER, config={"configurable": {"user_id": "other"}})
    with pytest.raises(InvalidPayload, match=r"config\.recursion_limit"):
        resolve_run_config(STARTER, config={"recursion_limit": 0})

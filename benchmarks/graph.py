"""Builds the graph flow: three review nodes and one charge node, in sequence."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from langgraph.graph import START, StateGraph

from benchmarks.standard import STEP_COUNT, Input, Order, Output, Receipt, State

type FlowGraph = StateGraph[State, None, Input, Output]


class Node[Update](Protocol):
    def __call__(self, state: State) -> Awaitable[Update]: ...


def build_graph(
    review: Callable[[Order], Awaitable[Order]], charge: Callable[[Order], Awaitable[Receipt]]
) -> FlowGraph:
    """Return the graph whose nodes call another process through `review` and `charge`."""

    async def review_node(state: State) -> Input:
        return {"order": await review(state["order"])}

    async def charge_node(state: State) -> Output:
        return {"receipt": await charge(state["order"])}

    return connect_nodes(review_node, charge_node)


def connect_nodes(
    review_node: Node[Input], charge_node: Node[Output], metadata: dict[str, Any] | None = None
) -> FlowGraph:
    """Return the graph of these node functions, with `metadata` on every node."""
    nodes: dict[str, Node[Any]] = {f"review{step}": review_node for step in range(STEP_COUNT)}
    nodes["charge"] = charge_node
    graph, previous_name = StateGraph(State, input_schema=Input, output_schema=Output), START
    for name, node in nodes.items():
        graph.add_node(name, node, metadata=metadata).add_edge(previous_name, name)
        previous_name = name
    return graph

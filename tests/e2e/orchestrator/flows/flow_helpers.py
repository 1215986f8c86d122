"""Nodes and graph builders for the test flows. Each request to the fake external service is tagged `TAG/LABEL`."""

import operator
from typing import Annotated, Any, TypedDict

from kit import Done, Job, call_external_service, pay, work
from langgraph.graph import START, StateGraph

from recibo import Effect, delegate, perform, wait_for

pay_repeatable = Effect("pay", Job, Done, backoff=0.05, repeatable=True)


class State(TypedDict, total=False):
    tag: Annotated[str, lambda old, new: new]
    value: Any
    log: Annotated[list, operator.add]


async def perform_payment(tag, label, value=None, effect=pay):
    return (await perform(effect, Job(tag=f"{tag}/{label}", value=value))).tag.removeprefix(f"{tag}/")


async def delegate_work(tag, label, value=None):
    return (await delegate(work, Job(tag=f"{tag}/{label}", value=value))).tag.removeprefix(f"{tag}/")


async def send_node_request(tag, label):
    """Send a request from the node itself, with no durable call. The external service counts, blocks or fails it."""
    return await call_external_service("node", "node", Job(tag=f"{tag}/{label}"))


async def reach_pause_point(tag):
    """Mark the point at which `start_and_interrupt` parks the execution or kills its orchestrator."""
    if await send_node_request(tag, "pause") == "park":
        await wait_for("go", Any)


def build_payment_node(label, pause_after=False, effect=pay):
    async def run_payment(state):
        result = await perform_payment(state["tag"], label, effect=effect)
        if pause_after:
            await reach_pause_point(state["tag"])
        return {"log": [result]}

    run_payment.__name__ = label
    return run_payment


async def run_pause_node(state):
    await reach_pause_point(state["tag"])


def build_sequence(*nodes, state=State, **options):
    """Return a graph that runs `nodes` in sequence, each a function or `(name, node)`. Every node gets `options`."""
    graph, previous_name = StateGraph(state), START
    for node in nodes:
        name, node = node if isinstance(node, tuple) else (node.__name__, node)
        graph.add_node(name, node, **options).add_edge(previous_name, name)
        previous_name = name
    return graph


def add_parallel_nodes(graph, *nodes):
    for node in nodes:
        graph.add_node(node).add_edge(START, node.__name__)
    return graph


def build_subgraph_node(subgraph, **options):
    async def invoke_subgraph(state):
        return {"log": (await subgraph.ainvoke({"tag": state["tag"]}, **options))["log"]}

    return invoke_subgraph

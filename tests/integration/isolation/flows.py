from typing import Any, TypedDict

from kit import Job, flow, pay, pay_again, work
from langgraph.graph import START, StateGraph

from recibo import ask, delegate, perform, sleep


class State(TypedDict, total=False):
    tag: str
    value: Any


def build_single_node_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


@flow
def delegates():
    async def node(state):
        return {"value": (await delegate(work, Job(tag=state["tag"]))).tag}

    return build_single_node_graph(node)


@flow
def pays():
    async def node(state):
        return {"value": (await perform(pay, Job(tag=state["tag"]))).tag}

    return build_single_node_graph(node)


@flow
def pays_once():
    async def node(state):
        return {"value": (await perform(pay, Job(tag=state["tag"]), key=state["tag"])).tag}

    return build_single_node_graph(node)


@flow
def sleeps():
    async def node(state):
        await sleep(state["value"])
        return {}

    return build_single_node_graph(node)


@flow
def asks():
    async def node(state):
        return {"value": await ask("Continue?", Any)}

    return build_single_node_graph(node)


@flow
def uses_every_path():
    async def node(state):
        await sleep(0.01)
        await delegate(work, Job(tag=state["tag"]))
        await perform(pay, Job(tag=state["tag"]), key=state["tag"])
        return {}

    return build_single_node_graph(node)


@flow
def pays_with_undo():
    async def node(state):
        await perform(pay, Job(tag=state["tag"]), undo=pay_again)
        return {"value": await ask("Continue?", Any)}

    return build_single_node_graph(node)

from typing import Any, TypedDict

import kit
from kit import Job, flow, work
from langgraph.graph import START, StateGraph

from recibo import ask, delegate, perform


class State(TypedDict, total=False):
    tag: str
    name: str
    value: Any
    result: Any


def build_single_node_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


@flow
def one_call():
    async def node(state):
        job, name = Job(tag=state["tag"], value=state.get("value")), state["name"].replace("-", "_")
        return {"result": await (delegate(work, job) if name == "work" else perform(getattr(kit, name), job))}

    return build_single_node_graph(node)


@flow
def one_question():
    async def node(state):
        return {"result": await ask("How many?", int)}

    return build_single_node_graph(node)

from typing import TypedDict

from kit import Job, flow, pay
from langgraph.graph import START, StateGraph

from recibo import perform, run_flow


class State(TypedDict, total=False):
    tag: str


@flow
def echo():
    return StateGraph(State).add_node("node", lambda state: {}).add_edge(START, "node")


@flow
def pays():
    async def node(state):
        await perform(pay, Job(tag=state["tag"]))

    return StateGraph(State).add_node("node", node).add_edge(START, "node")


@flow
def delegates():
    """Runs the flow `echo` as a child, or `pays` if the thread's id starts with that name."""

    async def node(state):
        await run_flow("pays" if state["tag"].startswith("pays") else "echo", state)

    return StateGraph(State).add_node("node", node).add_edge(START, "node")

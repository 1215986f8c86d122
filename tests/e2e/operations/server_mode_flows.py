from typing import TypedDict

from kit import Job, flow, pay_approved
from langgraph.graph import START, StateGraph

from recibo import perform


class State(TypedDict):
    tag: str


@flow
def payment():
    async def node(state):
        await perform(pay_approved, Job(tag=state["tag"]))

    return StateGraph(State).add_node(node).add_edge(START, "node")

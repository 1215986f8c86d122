"""The flow, which delegates a supplier's message to the agent."""

from typing import TypedDict

from invoice_contracts import payables
from langgraph.graph import START, StateGraph

from recibo import delegate


class State(TypedDict, total=False):
    message: str
    report: str


async def process_message(state: State) -> State:
    return {"report": await delegate(payables, state["message"])}


graph = StateGraph(State).add_node(process_message).add_edge(START, "process_message")

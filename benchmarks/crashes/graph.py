"""The graph of plain LangGraph and of Aegra. As LangGraph's manual recommends, the side effect is in a `task`."""

from typing import TypedDict

from langgraph.func import task
from langgraph.graph import START, StateGraph

from benchmarks.crashes import steps


class State(TypedDict):
    order: str


async def prepare(state: State) -> None:
    await steps.prepare_order(state["order"])


async def pay(state: State) -> None:
    await task(steps.pay_order)(state["order"])


async def confirm(state: State) -> None:
    await steps.confirm_order(state["order"])


builder = StateGraph(State).add_sequence([prepare, pay, confirm]).add_edge(START, "prepare")
graph = builder.compile()

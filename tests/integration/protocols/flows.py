from typing import Any, TypedDict

from kit import flow
from langgraph.graph import START, StateGraph

from recibo import ask, run_flow, sleep


class State(TypedDict, total=False):
    value: Any


@flow
def job():
    """Wait as the input's `value` says: for an answer, for a child's answer, for a timer, or not at all."""

    async def node(state):
        match state.get("value"):
            case "ask":
                await ask("Continue?", bool, roles=["starter"])
            case "child":
                await run_flow("helper", {})
            case "sleep":
                await sleep(3600)
        return {}

    return StateGraph(State).add_node(node).add_edge(START, "node")


@flow
def helper():
    async def node(state):
        return {"value": await ask("Continue?", bool, roles=["starter"])}

    return StateGraph(State).add_node(node).add_edge(START, "node")

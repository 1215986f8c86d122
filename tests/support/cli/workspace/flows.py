import asyncio
from typing import Any, Literal, TypedDict

from handlers import send, shout
from langgraph.graph import START, StateGraph

from recibo import ask, delegate, perform, wait_for


class Echo(TypedDict, total=False):
    value: Any


class Steps(TypedDict):
    do: Literal["shout", "send", "ask", "ask_twice", "signal"]
    text: str


class Result(TypedDict):
    result: Any


class State(Steps, Result):
    pass


async def step(state: Steps) -> Result:
    text = state["text"]
    match state["do"]:
        case "shout":
            return {"result": await delegate(shout, text)}
        case "send":
            return {"result": await perform(send, text)}
        case "ask":
            return {"result": await ask(text, str)}
        case "ask_twice":
            return {"result": sorted(await asyncio.gather(ask("first", int), ask("second", int)))}
        case "signal":
            return {"result": await wait_for("go", dict[str, int])}


async def unchanged(state: Echo) -> Echo:
    return state


echo = StateGraph(Echo).add_node(unchanged).add_edge(START, "unchanged")
steps = StateGraph(State, input_schema=Steps, output_schema=Result).add_node(step).add_edge(START, "step")

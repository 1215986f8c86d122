"""Flows that park, fan out or run many steps. Each flow counts its completed calls in `done`."""

import asyncio
import operator
from typing import Annotated, Any, TypedDict

from langgraph.config import get_config
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.mesh.handlers import charge, review
from benchmarks.standard import Order
from recibo import Capability, Context, Participant, Turn, delegate, perform, specialist, wait_for

SLOW_CALL_SECONDS = 5
slow_call = Capability("slow-call", int, int)


@specialist(slow_call)
async def handle_slow_call(index: int, ctx: Context) -> int:
    await asyncio.sleep(SLOW_CALL_SECONDS)
    return 1


FAST_CALL_SECONDS = 0.1
fast_call = Capability("fast-call", int, int)


@specialist(fast_call)
async def handle_fast_call(index: int, ctx: Context) -> int:
    await asyncio.sleep(FAST_CALL_SECONDS)
    return 1


TURN_SECONDS = 0.2
_TURN_OUTPUT = {"title": "", "content": "", "concerns": [], "is_sufficient": False, "summary": "", "body": ""}


async def _handle_turn(turn: Turn, ctx: Context) -> Any:
    await asyncio.sleep(TURN_SECONDS)
    return _TURN_OUTPUT


ana, bo, cy, dee, eli = (specialist(Participant(name))(_handle_turn) for name in ("ana", "bo", "cy", "dee", "eli"))


class State(TypedDict, total=False):
    size: int
    done: Annotated[int, operator.add]


async def _wait_for_signal(state: State) -> State:
    return {"done": await wait_for("go", int)}


async def _delegate_review(state: State) -> State:
    return {"done": (await delegate(review, Order(id=str(state["size"]), note=""))).reviews}


async def _charge_with_key(state: State) -> State:
    await perform(
        charge,
        Order(id=str(state["size"]), note=""),
        key=f"{get_config()['configurable']['thread_id']}/{state['size']}",
    )
    return {"done": 1}


async def _delegate_slow_calls(state: State) -> State:
    for index in range(state["size"]):
        await delegate(slow_call, index)
    return {"done": state["size"]}


async def _delegate_fast_call(state: State) -> State:
    return {"done": await delegate(fast_call, 0)}


def _build_graph(node: Any) -> StateGraph[State]:
    return StateGraph(State).add_node("node", node)


def _build_fan_out(node: Any) -> StateGraph[State]:
    return _build_graph(node).add_conditional_edges(
        START, lambda state: [Send("node", {"size": index}) for index in range(state["size"])], ["node"]
    )


park = _build_graph(_wait_for_signal).add_edge(START, "node")
brief = _build_graph(_delegate_fast_call).add_edge(START, "node")
slow = _build_graph(_delegate_slow_calls).add_edge(START, "node")
fan_out = _build_fan_out(_delegate_review)
keyed_fan_out = _build_fan_out(_charge_with_key)
steps = _build_graph(_delegate_review).add_edge(START, "node")
steps.add_conditional_edges("node", lambda state: END if state["done"] >= state["size"] else "node", ["node", END])

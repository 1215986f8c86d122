"""Flows and specialists that pass their input to a question, an exception, an effect or a model."""

from collections.abc import Awaitable, Callable
from typing import Any, TypedDict

import httpx
from langgraph.graph import START, StateGraph

from benchmarks.mesh.handlers import charge
from benchmarks.standard import Order, Receipt
from recibo import Approval, Capability, Context, Effect, ask, delegate, effect, perform, specialist

# This effect ends in doubt after its approval.
refund = Effect("refund", Order, str, approval=Approval(roles=["officer"], editable=["id"], exclude_requester=False))
pay = Capability("pay", Order, Receipt)


@effect(refund)
async def refunder(order: Order, ctx: Context) -> str:
    raise ConnectionError("The target didn't respond.")


@specialist(pay)
async def request_charge(order: Order, ctx: Context) -> Receipt:
    return await perform(charge, order)


@specialist(Capability("draft", Order, str))
async def request_completion(order: Order, ctx: Context) -> str:
    body = {"model": ctx.model.name, "messages": [{"role": "user", "content": f"{order.id} {order.note}"}]}
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {ctx.model.api_key}"}, timeout=60) as client:
        return (await client.post(f"{ctx.model.base_url}/chat/completions", json=body)).raise_for_status().text


class State(TypedDict):
    order: Any


async def _return_unchanged(order: Any) -> Any:
    return order


async def _raise_error(order: Any) -> None:
    raise ValueError(f"The order {order} is invalid.")


def _build_graph(operation: Callable[[Any], Awaitable[Any]]) -> StateGraph[State]:
    async def node(state: State) -> State:
        return {"order": await operation(state["order"])}

    return StateGraph(State).add_node("work", node).add_edge(START, "work")


asking = _build_graph(lambda order: ask(order, str))
echoing = _build_graph(_return_unchanged)
failing = _build_graph(_raise_error)
paying = _build_graph(lambda order: delegate(pay, Order(**order)))
refunding = _build_graph(lambda order: perform(refund, Order(**order), evidence={"summary": order["note"][::-1]}))

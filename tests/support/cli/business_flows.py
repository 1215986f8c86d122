"""Flows and effect handlers for the tests of batches, approvals, undos and bulk operations."""

from decimal import Decimal
from typing import Any, TypedDict

from kit import Done, Job, call_external_service, flow, pay
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from recibo import Approval, Effect, ask, effect, perform, run_flow, wait_for


class State(TypedDict, total=False):
    tag: str
    value: Any


class Refund(BaseModel):
    order: str
    amount: Decimal


TWO_OFFICER_APPROVAL = Approval(
    roles=["officer"], count=2, editable=["amount"], escalate_after="50ms", escalate_to=["director"]
)
refund = Effect("refund", Refund, str, approval=TWO_OFFICER_APPROVAL)
release = Effect("release", Job, Done, attempts=1)


@effect(refund)
async def handle_refund(order, ctx):
    return f"refunded {order.amount}"


@effect(release)
async def handle_release(job, ctx):
    return await call_external_service("release", "apply", Job(tag=f"{job.tag}/undo"), ctx)


def build_single_node_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


@flow
def echo():
    async def node(state):
        if state.get("value") == "fail":
            raise ValueError("simulated node failure")
        if state.get("value") == "flaky":
            await call_external_service("node", "node", Job(tag=state["tag"]))

    return build_single_node_graph(node)


@flow
def waits():
    async def node(state):
        return {"value": await wait_for("go", Any)}

    return build_single_node_graph(node)


@flow
def asks():
    async def node(state):
        return {"value": await ask("How many?", int)}

    return build_single_node_graph(node)


@flow
def parent():
    async def node(state):
        return await run_flow("waits", {})

    return build_single_node_graph(node)


@flow
def repeats():
    async def node(state):
        for _ in range(2):
            await perform(pay, Job(tag=state["tag"]))

    return build_single_node_graph(node)


@flow
def refunds():
    async def node(state):
        return {"value": await perform(refund, Refund(order="A-17", amount=Decimal(120)))}

    return build_single_node_graph(node)


@flow
def pays():
    async def node(state):
        await perform(pay, Job(tag=state["tag"]), undo=release)
        if state.get("value") == "fail":
            raise ValueError("out of stock")

    return build_single_node_graph(node)

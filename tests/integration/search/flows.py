"""Flows for the tests of searches, costs and reconciliation."""

from decimal import Decimal
from typing import Any, TypedDict

from kit import Job, flow, pay, pay_approved, work
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from recibo import Effect, delegate, effect, perform, run_flow


class State(TypedDict, total=False):
    tag: str
    value: Any
    key: str


class Transfer(BaseModel):
    invoice: str
    amount: Decimal


class Confirmation(BaseModel):
    number: int


transfer = Effect("transfer", Transfer, Confirmation, attempts=1)


@effect(transfer)
async def handle_transfer(request, ctx):
    if request.invoice.startswith("lost"):
        raise ConnectionError("The response was lost.")
    return Confirmation(number=1)


def build_single_node_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


@flow
def pays():
    async def node(state):
        await perform(pay, Job(tag=state["tag"], value=state.get("value")), key=state.get("key"))

    return build_single_node_graph(node)


@flow
def approves():
    async def node(state):
        await perform(pay_approved, Job(tag=state["tag"]))

    return build_single_node_graph(node)


@flow
def transfers():
    async def node(state):
        await perform(transfer, Transfer(invoice=state["tag"], amount=state["value"]), key=state.get("key"))

    return build_single_node_graph(node)


@flow
def works():
    async def node(state):
        await delegate(work, Job(tag=state["tag"]))

    return build_single_node_graph(node)


@flow
def batch():
    async def node(state):
        await run_flow("works", {"tag": state["tag"]})

    return build_single_node_graph(node)

"""Flows whose effects carry evidence, need approvals, or end in doubt together."""

import asyncio
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypedDict

from kit import Done, Job, call_external_service, flow, pay
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field

from recibo import Approval, Capability, Effect, ask, delegate, effect, effect_tool, perform, specialist


class Transfer(BaseModel, frozen=True):
    invoice: str
    amount: Annotated[Decimal, Field(gt=0, decimal_places=2)] = Decimal("80.00")


transfer = Effect("transfer", Transfer, Done, approval=Approval(roles=["officer"], editable=["amount"]))
wire = Effect("wire", Transfer, Done, approval=Approval(roles=["officer"], count=2, expires="3d"))
clerk = Capability("clerk", Job, str)


async def _apply_transfer(input, ctx):
    return await call_external_service("transfer", "apply", Job(tag=input.invoice), ctx)


handle_transfer = effect(transfer)(_apply_transfer)


@effect(wire)
async def handle_wire(input, ctx):
    return await _apply_transfer(input, ctx)


@specialist(clerk)
async def handle_clerk(job, ctx):
    tool = effect_tool(transfer, evidence=lambda input: {"invoice": input.invoice, "notes": job.value})
    return await tool.ainvoke({"invoice": job.tag})


def append_event(event):
    with Path(__file__).with_name("events.jsonl").open("a") as file:
        file.write(event.model_dump_json() + "\n")


class State(TypedDict, total=False):
    tag: str
    value: Any


def build_graph(operation):
    async def run_operation(state):
        await operation(state["tag"], state.get("value"))

    return StateGraph(State).add_node(run_operation).add_edge(START, "run_operation")


@flow
def transfers():
    return build_graph(lambda tag, value: perform(transfer, Transfer(invoice=tag), evidence=value))


@flow
def wires():
    return build_graph(lambda tag, value: perform(wire, Transfer(invoice=tag)))


@flow
def delegates():
    return build_graph(lambda tag, value: delegate(clerk, Job(tag=tag, value=value)))


@flow
def asks():
    return build_graph(lambda tag, value: ask(f"How many for {tag}?", int, roles=["officer"], expires=value))


@flow
def payment_with_error_handler():
    async def pay_and_raise(state):
        await perform(pay, Job(tag=state["tag"], value=state["value"]))
        raise ValueError(f"No invoice for {state['tag']}")

    async def handle_error(state):
        return {"value": "handled"}

    return StateGraph(State).add_node(pay_and_raise, error_handler=handle_error).add_edge(START, "pay_and_raise")


@flow
def pays_three():
    return build_graph(lambda tag, value: asyncio.gather(*(perform(pay, Job(tag=tag, value=n)) for n in range(3))))

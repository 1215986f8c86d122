"""Flows that make the calls listed in their `steps` input, each with the contract options of its step."""

import asyncio
import operator
from decimal import Decimal
from ipaddress import IPv4Network
from typing import Annotated, Any, TypedDict

from kit import Done, Job, flow
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, PlainSerializer, PlainValidator

from recibo import Approval, CallFailed, Capability, Effect, ask, delegate, perform, record, sleep, wait_for

TYPES_BY_NAME = {"int": int, "str": str, "any": Any}
EDGE_CASE_FACTORIES = {
    "nan": lambda: {"ratio": float("nan")},
    "surrogate": lambda: {"name": "a\ud800"},
    "33 MiB": lambda: "x" * 33 * 2**20,
}


class State(TypedDict, total=False):
    steps: list[dict[str, Any]]
    results: Annotated[list[Any], operator.add]


async def make_call(do, tag=None, value=None, edge_case=None, key=None, approval=None, **options):
    if do == "sleep":
        return await sleep(value)
    if do == "wait_for":
        return await wait_for(tag, TYPES_BY_NAME[value], **options)
    if do == "ask":
        return await ask(tag, TYPES_BY_NAME[value], **options)
    if do == "record":
        return len([await record("number", int) for _ in range(value)])
    if do == "raise":
        raise RuntimeError(EDGE_CASE_FACTORIES[edge_case]()["name"] + value)
    job = Job(tag=tag, value=EDGE_CASE_FACTORIES[edge_case]() if edge_case else value)
    options = {"backoff": 0.05} | options
    if do.startswith("work"):
        return await delegate(Capability(do, Job, Done, **options), job)
    return await perform(Effect(do, Job, Done, approval=approval and Approval(**approval), **options), job, key=key)


async def run_step(step):
    try:
        return await make_call(**{name: value for name, value in step.items() if name != "catch"})
    except CallFailed as error:
        if not step.get("catch"):
            raise
        return {"caught": type(error).__name__, "category": error.category, "attempts": error.attempts}


def build_single_node_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


@flow
def sequential_steps():
    async def node(state):
        return {"results": [await run_step(step) for step in state["steps"]]}

    return build_single_node_graph(node)


@flow
def concurrent_steps():
    async def node(state):
        return {"results": await asyncio.gather(*map(run_step, state["steps"]))}

    return build_single_node_graph(node)


class Account:
    """An opaque type, like a database driver's id type, that Pydantic can serialise only through annotations."""

    def __init__(self, number):
        self.number = getattr(number, "number", number)


class Transfer(BaseModel):
    tag: str
    value: Annotated[Account, PlainValidator(Account), PlainSerializer(lambda account: account.number)]


class Block(BaseModel):
    tag: str
    value: IPv4Network


@flow
def transfers():
    async def perform_transfer(tag, value):
        input_type = Block if "/" in value else Transfer
        try:
            return (await perform(Effect("pay", input_type, Done), input_type(tag=tag, value=value), key=tag)).value
        except CallFailed as error:
            return error.category

    async def node(state):
        return {"results": [await perform_transfer(**step) for step in state["steps"]]}

    return build_single_node_graph(node)


class Invoice(BaseModel):
    amount: Decimal
    doubled: Decimal | None = None


@flow
def invoice():
    async def double(state):
        return {"doubled": await delegate(Capability("work-double", Decimal, Decimal), state.amount)}

    return StateGraph(Invoice).add_node(double).add_edge(START, "double")

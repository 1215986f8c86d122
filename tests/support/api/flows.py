import asyncio
import operator
from typing import Annotated, Any, TypedDict

from kit import Job, flow, pay, work
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field, field_validator

from recibo import ask, delegate, perform, wait_for


class State(TypedDict, total=False):
    tag: str
    value: Any
    said: Annotated[list[str], operator.add]


class Order(BaseModel):
    item: str
    quantity: int = 1

    @field_validator("item")
    @classmethod
    def validate_stock(cls, item):
        if item == "unicorn":
            raise ValueError("out of stock")
        return item


def build_single_node_graph(node, state=State):
    return StateGraph(state).add_node("node", node).add_edge(START, "node")


@flow
def echo():
    return build_single_node_graph(lambda state: {})


@flow
def orders():
    return build_single_node_graph(lambda state: {}, Order)


class Parcel(BaseModel, validate_by_name=True):
    weight_grams: int = Field(alias="weightGrams")


@flow
def parcels():
    return build_single_node_graph(lambda state: {}, Parcel)


@flow
def chat():
    async def node(state):
        return {"said": [(await delegate(work, Job(tag=state["tag"]))).tag]}

    return build_single_node_graph(node)


@flow
def survey():
    async def node(state):
        return {"value": await asyncio.gather(*(ask(number, Any) for number in range(state["value"])))}

    return build_single_node_graph(node)


@flow
def listens():
    async def node(state):
        return {"value": await wait_for("go", Any)}

    return build_single_node_graph(node)


@flow
def pays():
    async def node(state):
        return {"value": await perform(pay, Job(tag=state["tag"]))}

    return build_single_node_graph(node)


@flow
def asks_officer():
    async def node(state):
        return {"value": await ask("Why?", str, roles=["officer"])}

    return build_single_node_graph(node)

"""Flows that store unusual values in their state, or that reach a size limit."""

import dataclasses
import decimal
import math
import threading
from collections.abc import Sequence
from typing import Any, Generic, TypedDict, TypeVar

from flow_helpers import State, build_sequence, perform_payment, run_pause_node
from kit import flow
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel, Field, SecretStr

from recibo import record
from recibo_contracts import limits

# The real limits take minutes or gigabytes to reach.
limits.MAX_TASKS_PER_STEP = limits.MAX_CALLS_PER_STEP = 20
limits.MAX_STATE_BYTES = limits.MIB

T = TypeVar("T")


class Animal(BaseModel):
    name: str = Field("nobody", alias="Name")


class Dog(Animal):
    tricks: tuple[str, ...] = ()


class Box(BaseModel, Generic[T]):  # noqa: UP046 - users still write generics this way.
    item: T


@dataclasses.dataclass
class AnimalGroup:
    animals: Sequence[Animal]


DOG = Dog(Name="Rex", tricks=("sit",))
VALUES = {
    "models": [DOG, Box[Animal](item=DOG), AnimalGroup((DOG,)), {(1, 2): {3}}],
    "nul": "a\0b",
    "emoji": "🧾",
    "nan": math.nan,
    "whole-float": 1e22,
    "big": 10**30 + 1,
    "decimal": decimal.Decimal("1.10"),
}
REJECTED_VALUES = {
    "surrogate": {"note": "\ud800"},
    "lock": threading.Lock(),
    "secret": SecretStr("hunter2"),
    "large": "x" * 2 * limits.MIB,
    "deep": (cyclic_list := []),
}
cyclic_list.append(cyclic_list)


class ValueState(TypedDict, total=False):
    tag: str
    name: str
    stored: Any


@flow
def stores_value():
    def write_value(state):
        return {"stored": (VALUES | REJECTED_VALUES)[state["name"]]}

    def format_values(state):
        stored, value = state["stored"], VALUES[state["name"]]
        return {"stored": [repr(stored), repr(value)]}

    return build_sequence(write_value, run_pause_node, format_values, state=ValueState)


@flow
def returns_value():
    return build_sequence(("write", lambda state: {"stored": VALUES[state["name"]]}), state=ValueState)


@flow
def raises_error():
    def run_node(state):
        raise ValueError("a\0b\ud800🧾")

    return build_sequence(run_node)


@flow
def sends():
    graph = StateGraph(State).add_node("item", lambda state: {"log": [1]})
    return graph.add_conditional_edges(START, lambda state: [Send("item", {}) for _ in range(state["value"])])


@flow
def calls():
    async def run_node(state):
        return {"log": [await record("item", lambda: 1) for _ in range(state["value"])]}

    return build_sequence(("first", run_node), ("second", run_node))


@flow
def recursive():
    async def invoke_recursively(state):
        if state["value"]:
            return {"log": (await inner.ainvoke({"tag": state["tag"], "value": state["value"] - 1}))["log"]}
        return {"log": [await perform_payment(state["tag"], "a")]}

    # The node name counts toward the 1,400-byte limit on a subgraph path, so it must be short for 20 levels to fit.
    inner = build_sequence(("descend", invoke_recursively)).compile()
    return build_sequence(("descend", invoke_recursively))

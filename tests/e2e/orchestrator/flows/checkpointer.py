"""A flow whose checkpoints hold values that LangGraph's own checkpointer must be able to read."""

import dataclasses
import decimal
import enum
import operator
import uuid
from datetime import UTC, datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from flow_helpers import build_sequence
from kit import Done, Job, flow, work
from langgraph.graph import MessagesState

from recibo import delegate, wait_for


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


VALUE = [
    *((1, 2), {3}, {Colour.RED: Point(1)}, 10**30, decimal.Decimal("1.10"), uuid.UUID(int=1), "a\0b"),
    *(datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 1, tzinfo=ZoneInfo("Europe/Lisbon"))),
]


class State(MessagesState):
    tag: str
    done: Done
    value: Any
    log: Annotated[list, operator.add]


@flow
def readable():
    async def run_work(state):
        return {"done": await delegate(work, Job(tag=state["tag"])), "value": VALUE, "messages": [("ai", "a\0b")]}

    async def wait_for_go(state):
        await wait_for("go", Any)

    graph = build_sequence(run_work, wait_for_go, state=State)
    return graph.add_node("sibling", lambda state: {"log": ["sibling"]}).add_edge("run_work", "sibling")

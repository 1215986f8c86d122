"""With CHANGED set, this is the next release of the workspace, on a host whose clock is an hour behind."""

import itertools
import os
import sys
import time
from typing import Annotated, Any, TypedDict

from flow_helpers import build_payment_node, build_sequence, run_pause_node, send_node_request
from kit import Done, Job, flow
from langgraph.channels.delta import DeltaChannel
from pydantic import BaseModel

from recibo import Effect, perform, wait_for

CHANGED = "CHANGED" in os.environ

if CHANGED:
    time.time_ns = lambda original_time_ns=time.time_ns: original_time_ns() - 3600 * 10**9


async def wait_for_go(state):
    await wait_for("go", Any)


class DeltaState(TypedDict, total=False):
    tag: str
    log: Annotated[list, DeltaChannel(lambda log, writes: [*log, *itertools.chain(*writes)])]


def build_graph_with_two_waits(**options):
    async def send_plain_request(state):
        await send_node_request(state["tag"], "plain")

    return build_sequence(
        build_payment_node("a"),
        ("first", wait_for_go),
        send_plain_request,
        build_payment_node("b"),
        ("second", wait_for_go),
        build_payment_node("c"),
        **options,
    )


@flow
def skewed():
    return build_graph_with_two_waits()


@flow
def skewed_subgraph():
    return build_sequence(("inner", build_graph_with_two_waits().compile()))


@flow
def skewed_deltas():
    return build_graph_with_two_waits(state=DeltaState)


async def pay_and_wait(state):
    result = await build_payment_node("a")(state)
    await wait_for_go(state)
    return result


@flow
def renamed():
    return build_sequence(("new" if CHANGED else "old", pay_and_wait))


@flow
def joined():
    graph = build_sequence(("left", lambda state: None), ("right", lambda state: None), pay_and_wait)
    return graph.add_edge(["left", "right"], "pay_and_wait") if CHANGED else graph


@flow
def edited():
    return build_sequence(pay_and_wait, ("last", lambda state: {"value": CHANGED}))


class DoneWithReference(Done, frozen=True):
    reference: str


@flow
def retyped():
    pay = Effect("pay", Job, DoneWithReference if CHANGED else Done)

    async def run_node(state):
        try:
            await perform(pay, Job(tag=f"{state['tag']}/a"))
        except Exception:
            await send_node_request(state["tag"], "caught")
        await wait_for_go(state)

    return build_sequence(run_node)


@flow
def extended():
    class JobWithMemo(Job, frozen=True):
        memo: str = ""

    input_type = JobWithMemo if CHANGED else Job
    pay = Effect("pay", input_type, Done)

    async def run_node(state):
        await perform(pay, input_type(tag=f"{state['tag']}/a"))
        await wait_for_go(state)

    return build_sequence(run_node)


if not CHANGED:

    class Retired(BaseModel):
        number: int


@flow
def retired_type():
    def write_value(state):
        return {"value": sys.modules[__name__].Retired(number=1)}

    return build_sequence(write_value, wait_for_go)


@flow
def stores_value():
    return build_sequence(("write", lambda state: {"value": ["harmless"]}), run_pause_node)

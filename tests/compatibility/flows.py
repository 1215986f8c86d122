"""The code that the stored executions of `v1.sql` run on. Its graphs and calls must stay as they are."""

import operator
from decimal import Decimal
from typing import Annotated, Any, TypedDict

from kit import Done, Job, flow, pay, pay_again, work
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from recibo import Approval, Effect, delegate, perform, record, run_flow, wait_for

TWO_OFFICERS = Approval(roles=["officer"], count=2, expires="3650d")


class State(TypedDict, total=False):
    tag: str
    waits_for: str
    kept: tuple[Done, Decimal]
    log: Annotated[list[Any], operator.add]


async def before(state):
    return {"kept": (await delegate(work, Job(tag=state["tag"])), Decimal("1.10"))}


async def middle(state):
    tag = state["tag"]
    job = Job(tag=f"{tag}/first", value=await record("number", lambda: 10**30))
    await perform(pay, job, key=tag, undo=pay_again)
    match state["waits_for"]:
        case "signal":
            result = await wait_for("go", str)
        case "answer":
            result = interrupt("Go on?")
        case "approval":
            result = (await perform(Effect("pay-approved", Job, Done, approval=TWO_OFFICERS), Job(tag=tag))).tag
        case "child":
            result = (await run_flow("stored", {"tag": f"{tag}/child", "waits_for": "signal"}))["log"][0]
        case "doubt":
            result = (await perform(pay, Job(tag=f"{tag}/doubted"))).tag
        case _:
            result = "nothing"
    return {"log": [result]}


async def after(state):
    done, amount = state["kept"]
    await perform(pay, Job(tag=f"{state['tag']}/last"))
    return {"log": [f"{type(state['kept']).__name__} {done.tag} {amount!r}"]}


@flow
def stored():
    return StateGraph(State).add_sequence([before, middle, after]).add_edge(START, "before")

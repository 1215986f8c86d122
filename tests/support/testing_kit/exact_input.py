"""Flows whose input has a decimal and a nested option."""

from decimal import Decimal
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field

from recibo import run_flow, sleep, wait_for


class Options(BaseModel):
    dry_run: bool = Field(False, alias="dryRun")


class Payment(BaseModel):
    amount: Decimal
    options: Options = Options()


class State(TypedDict, total=False):
    payment: Payment
    value: Any


class Context(TypedDict, total=False):
    payment: Payment


MISSPELLED = {"amount": 1, "options": {"dryrun": True}}
BY_NAME = {"amount": 1, "options": {"dry_run": True}}
BY_ALIAS = {"amount": 1, "options": {"dryRun": True}}


def build_graph(node):
    return StateGraph(State, context_schema=Context).add_node("node", node).add_edge(START, "node")


async def read_payment(state, runtime):
    await sleep(0)
    return {"value": (state.get("payment") or runtime.context["payment"]).options.dry_run}


async def run_child(state):
    return {"value": (await run_flow("read", {"payment": state["value"]}))["value"]}


async def wait_for_payment(state):
    await sleep("1h")
    return {"value": (await wait_for("paid", Payment)).options.dry_run}


EXACT_FLOWS = {
    "read": build_graph(read_payment),
    "parent": build_graph(run_child),
    "late": build_graph(wait_for_payment),
}


def run_early_signal_scenario(mesh, bank=None):
    run = mesh.start("late")
    run.signal("paid", MISSPELLED)
    mesh.advance("1h")
    assert "options.dryrun: there is no such field" in run.error.message
    run.retry()
    assert run.status == "waiting"
    run.signal("paid", BY_ALIAS)
    assert run.output["value"] is True

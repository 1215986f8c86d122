"""A timeout cancels a request that waits for another call's result.

The fallback effect is blocked until the awaited call settles.
"""

import asyncio
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from recibo import perform
from recibo.testing import Mesh
from tests.support.chat.flows import Bank, Payment, pay, tip, wire

PAYMENT = Payment(invoice="A")


class State(TypedDict, total=False):
    key: str | None
    needs_approval: bool
    timeout: int | None
    result: str


async def pay_with_fallback(state):
    try:
        async with asyncio.timeout(state.get("timeout")):
            return {"result": await perform(wire if state.get("needs_approval") else pay, PAYMENT, key=state["key"])}
    except TimeoutError:
        return {"result": await perform(tip, PAYMENT)}


FLOWS = {"flow": StateGraph(State).add_node(pay_with_fallback).add_edge(START, "pay_with_fallback")}


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def mesh(bank):
    with Mesh(flows=FLOWS, handlers=bank.build_handlers()) as mesh:
        yield mesh


@pytest.fixture(params=[(None, "c"), ("A", "c"), ("A", "other")], ids=["failed turn", "keyed turn", "key owner"])
def runs(request, mesh, bank):
    """Return an execution whose effect is in doubt, and one whose wait for that effect has timed out."""
    key, conversation_id = request.param
    mesh.lose_reply("pay")
    first = mesh.start("flow", {"key": key}, conversation_id=conversation_id)
    if conversation_id == "c":
        first.cancel()
    second = mesh.start("flow", {"key": key, "timeout": 60}, conversation_id="c")
    mesh.advance("1d")
    assert (second.status, bank.transfers) == ("waiting", ["pay A"])
    return first, second


def test_the_execution_stops_if_the_awaited_effect_was_applied(mesh, bank, runs):
    first, second = runs
    mesh.resolve("applied", first.calls[0], output="transfer-1")
    assert second.execution.attention.reason == "withdrawn"
    second.retry()
    assert (second.output["result"], bank.transfers) == ("transfer-1", ["pay A"])


def test_only_the_fallback_is_sent_if_the_awaited_effect_was_not_applied(mesh, bank, runs):
    first, second = runs
    if first.status != "cancelled":
        first.cancel()
    mesh.resolve("not_applied", first.calls[0])
    assert (second.status, second.calls[0].state, bank.transfers[1:]) == ("completed", "cancelled", ["tip A"])


def test_a_key_owner_that_has_not_started_does_not_block_the_fallback(mesh, bank):
    mesh.start("flow", {"key": "A", "needs_approval": True})
    second = mesh.start("flow", {"key": "A", "needs_approval": True, "timeout": 60})
    mesh.advance("2m")
    assert (second.status, bank.transfers) == ("completed", ["tip A"])

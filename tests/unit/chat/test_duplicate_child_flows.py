"""Deduplication of child flows when a model repeats a tool call with the same input."""

from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from recibo import CallFailed, perform, run_flow, sleep
from recibo.testing import Mesh
from recibo_orchestrator.deduplication.reuse_notices import format_child_reuse_notice
from tests.support.chat.flows import Payment, ScriptedModel, build_input, list_tool_results, pay

NOTICE = format_child_reuse_notice("child")
CALL = ["settle", {"invoice": "A"}]
sequential_and_parallel = pytest.mark.parametrize(
    "replies", [[[CALL]] * 3, [[CALL] * 3]], ids=["sequential", "parallel"]
)


class State(TypedDict, total=False):
    invoice: str
    transfer: str


def build_flows(*, pays=True, fails=False, delay=0):
    async def settle_invoice(state):
        if delay:
            await sleep(delay)
        transfer = await perform(pay, Payment(invoice=state["invoice"])) if pays else "none"
        if fails:
            raise ValueError("The invoice is locked.")
        return {"transfer": transfer}

    @tool
    async def settle(invoice: str) -> str:
        """Settle an invoice."""
        try:
            return (await run_flow("child", {"invoice": invoice}, dict))["transfer"]
        except CallFailed:
            await perform(pay, Payment(invoice="fee"))
            await sleep(1)
            return "failed"

    child = StateGraph(State).add_node(settle_invoice).add_edge(START, "settle_invoice").compile()
    return {"agent": create_agent(ScriptedModel(), [settle]), "child": child}


@sequential_and_parallel
@pytest.mark.parametrize("replay", [True, False])
def test_a_duplicate_gets_the_output_of_the_first_child(bank, replies, replay):
    with Mesh(flows=build_flows(), handlers=bank.build_handlers(), replay=replay) as mesh:
        run = mesh.start("agent", build_input(*replies))
        assert (bank.transfers, len(run.children)) == (["pay A"], 1)
        assert sorted(list_tool_results(run)) == [f"{NOTICE}\n\ntransfer-1"] * 2 + ["transfer-1"]


@sequential_and_parallel
def test_a_duplicate_gets_the_failure_of_the_first_child_on_every_replay(bank, replies):
    with Mesh(flows=build_flows(fails=True), handlers=bank.build_handlers()) as mesh:
        run = mesh.start("agent", build_input(*replies))
        mesh.advance(10)
        assert (run.status, bank.transfers, len(run.children)) == ("completed", ["pay A", "pay fee"], 1)
        assert sum(NOTICE in result for result in list_tool_results(run)) == 2


@sequential_and_parallel
def test_a_read_only_child_runs_again(bank, replies):
    with Mesh(flows=build_flows(pays=False), handlers=bank.build_handlers()) as mesh:
        run = mesh.start("agent", build_input(*replies))
        assert (list_tool_results(run), len(run.children)) == (["none"] * 3, 3)


def test_a_different_input_starts_another_child(bank):
    with Mesh(flows=build_flows(), handlers=bank.build_handlers()) as mesh:
        mesh.start("agent", build_input([CALL], [["settle", {"invoice": "B"}]]))
        assert bank.transfers == ["pay A", "pay B"]


def test_a_parallel_duplicate_waits_for_the_first_child_across_a_park(bank):
    with Mesh(flows=build_flows(delay=3600), handlers=bank.build_handlers()) as mesh:
        run = mesh.start("agent", build_input([CALL, CALL]))
        assert (bank.transfers, len(run.children)) == ([], 1)
        mesh.advance(3600)
        assert (bank.transfers, len(run.children)) == (["pay A"], 1)
        assert sorted(list_tool_results(run)) == [f"{NOTICE}\n\ntransfer-1", "transfer-1"]


@sequential_and_parallel
def test_an_uncaught_failure_of_a_duplicate_includes_the_reuse_notice(bank, replies):
    @tool
    async def settle(invoice: str) -> dict:
        """Settle an invoice."""
        return await run_flow("child", {"invoice": invoice}, dict)

    agent = create_agent(ScriptedModel(), [settle], middleware=[ToolRetryMiddleware(max_retries=1, initial_delay=0)])
    with Mesh(flows=build_flows(fails=True) | {"agent": agent}, handlers=bank.build_handlers()) as mesh:
        run = mesh.start("agent", build_input(*replies))
        mesh.advance(10)
        assert (run.status, bank.transfers, len(run.children)) == ("completed", ["pay A"], 1)
        assert sum(NOTICE in result for result in list_tool_results(run)) == 2

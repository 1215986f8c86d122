"""An effect that a custom tool performs is applied once, regardless of how many times the model calls the tool."""

import asyncio
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.func import task
from langgraph.types import Command

from recibo import blocking, perform, sleep
from recibo.agents._tools import format_reuse_notice
from recibo.testing import Mesh
from tests.support.chat.flows import Bank, Payment, ScriptedModel, build_input, list_tool_results, pay, tip

NOTICE = format_reuse_notice("pay")
PAYMENT = Payment(invoice="A")


async def pay_invoice():
    return await perform(pay, PAYMENT)


@tool(description="Pay.")
async def pay_async() -> str:
    return await pay_invoice()


@tool(description="Pay.")
def pay_sync() -> str:
    return blocking(pay_invoice())


@tool(description="Pay, and park before returning.")
async def pay_in_task() -> str:
    result = await task(pay_invoice)()
    await sleep("1h")
    return result


@tool(description="Pay.")
async def pay_with_command(tool_call_id: Annotated[str, InjectedToolCallId]) -> Command:
    return Command(update={"messages": [ToolMessage(await pay_invoice(), tool_call_id=tool_call_id)]})


@tool(description="Pay.")
async def pay_with_blocks() -> list:
    return [{"type": "text", "text": await pay_invoice()}]


@tool(description="Pay twice.")
async def pay_concurrently() -> str:
    return " ".join(await asyncio.gather(pay_invoice(), pay_invoice()))


@tool(description="Pay twice.")
async def pay_in_loop() -> str:
    return " ".join([await pay_invoice(), await pay_invoice()])


@tool(description="Tip.")
async def send_tip() -> str:
    return await perform(tip, PAYMENT)


AGENT = create_agent(
    ScriptedModel(),
    [pay_async, pay_sync, pay_in_task, pay_with_command, pay_with_blocks, pay_concurrently, pay_in_loop, send_tip],
)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def mesh(bank):
    with Mesh(flows={"agent": AGENT}, handlers=bank.build_handlers()) as mesh:
        yield mesh


def start_agent(mesh, *replies):
    return mesh.start("agent", build_input(*([[name, {}] for name in reply.split()] for reply in replies)))


@pytest.mark.parametrize(
    "replies",
    [("pay_async", "pay_sync"), ("pay_async pay_async",), ("pay_in_task",) * 2, ("pay_async", "pay_with_command")],
    ids=" then ".join,
)
def test_a_second_tool_call_gets_the_first_result_and_a_notice(mesh, bank, replies):
    run = start_agent(mesh, *replies)
    mesh.advance("2h")
    assert (bank.transfers, sorted(list_tool_results(run))) == (["pay A"], [f"{NOTICE}\n\ntransfer-1", "transfer-1"])


def test_the_notice_is_the_first_content_block(mesh):
    blocks = list_tool_results(start_agent(mesh, "pay_async", "pay_with_blocks"))[1]
    assert [block["text"] for block in blocks] == [NOTICE, "transfer-1"]


def test_a_repeatable_effect_is_applied_for_each_tool_call(mesh):
    assert list_tool_results(start_agent(mesh, "send_tip", "send_tip")) == ["transfer-1", "transfer-2"]


@pytest.mark.parametrize("replies", [("pay_concurrently",) * 2, ("pay_concurrently pay_concurrently",)])
def test_concurrent_requests_are_separate_effects_only_in_the_first_tool_call(mesh, bank, replies):
    results = list_tool_results(start_agent(mesh, *replies))
    assert (bank.transfers, sorted(NOTICE in result for result in results)) == (["pay A"] * 2, [False, True])


@pytest.mark.parametrize("replies", [("pay_in_loop",), ("pay_async", "pay_in_loop")])
def test_a_loop_inside_one_tool_call_stops_until_an_operator_releases_it(mesh, bank, replies):
    run = start_agent(mesh, *replies)
    assert (run.execution.attention.reason, bank.transfers) == ("repeated", ["pay A"])
    run.retry(release=True)
    assert (run.status, bank.transfers) == ("completed", ["pay A"] * 2)

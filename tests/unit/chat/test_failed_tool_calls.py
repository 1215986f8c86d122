"""A tool call that applies an effect and then fails reports that effect, and the next turn reuses it."""

from typing import Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, ToolRetryMiddleware
from langchain_core.tools import tool

from recibo import perform, sleep
from recibo.testing import Mesh
from recibo_orchestrator.conversations.failed_tool_calls import FAILURE_NOTICE, METADATA_KEY
from tests.support.chat.flows import TOOLS, Bank, Payment, ScriptedModel, build_input, list_tool_results, pay, wire

PAY = ["pay", {"invoice": "A"}]
EXPECTED_REPORT = f'{FAILURE_NOTICE}\n- pay {{"invoice":"A","amount":"1"}}: applied. Result: "transfer-1"'
MODEL_RETRY = ModelRetryMiddleware(max_retries=0)
retrying_subagent = create_agent(ScriptedModel(), TOOLS, middleware=[MODEL_RETRY])


@tool(description="Pay, and then fail.")
async def pay_and_fail(needs_approval: bool = False) -> str:
    await perform(wire if needs_approval else pay, Payment(invoice="A"))
    raise ConnectionError("The application database is unavailable.")


@tool(description="Return a subagent's final answer after a park.")
async def ask_subagent(replies: list[Any]) -> str:
    output = await retrying_subagent.ainvoke(build_input(*replies))
    await sleep("1h")
    return output["messages"][-1].content


AGENT = create_agent(
    ScriptedModel(),
    [*TOOLS, pay_and_fail, ask_subagent],
    middleware=[ToolRetryMiddleware(max_retries=1, initial_delay=0), MODEL_RETRY],
)
FAILING_CALLS = [
    ["pay_and_fail", {}],
    ["subagent", {"replies": [[PAY], "fail"]}],
    ["ask_subagent", {"replies": [[PAY], "fail"]}],
]


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def mesh(bank):
    with Mesh(flows={"agent": AGENT}, handlers=bank.build_handlers()) as mesh:
        yield mesh


def run_turn(mesh, *replies):
    run = mesh.start("agent", build_input(*replies), conversation_id="c")
    mesh.advance("2h")
    return run


@pytest.mark.parametrize("tool_call", FAILING_CALLS, ids=lambda tool_call: tool_call[0])
def test_the_message_lists_the_effect_and_only_the_next_turn_reuses_it(mesh, bank, tool_call):
    assert list_tool_results(run_turn(mesh, [tool_call]))[-1].endswith(f"\n\n{EXPECTED_REPORT}")
    run_turn(mesh, [["subagent", {"replies": [[PAY]]}]])
    assert bank.transfers == ["pay A"]
    run_turn(mesh, [PAY])
    assert bank.transfers == ["pay A", "pay A"]


def test_repeated_failures_apply_the_effect_once_and_a_different_input_is_applied(mesh, bank):
    for _ in range(3):
        run_turn(mesh, [["pay_and_fail", {}]])
    run_turn(mesh, [["pay", {"invoice": "B"}]])
    assert bank.transfers == ["pay A", "pay B"]


@pytest.mark.parametrize("amount", [1, 80], ids=["requested", "edited"])
def test_either_input_of_an_edited_approval_is_reused(mesh, bank, amount):
    run = run_turn(mesh, [["pay_and_fail", {"needs_approval": True}]])
    mesh.approve(by="bo", edits={"amount": 80})
    assert "which an approver edited" in list_tool_results(run)[0]
    run = run_turn(mesh, [["wire", {"invoice": "A", "amount": amount}]])
    assert (run.status, bank.transfers) == ("completed", ["wire A"])


def test_a_success_and_an_unapplied_effect_have_no_report(mesh, bank):
    bank.refusal_count = 1
    run = run_turn(mesh, [["pay_and_fail", {}]], [["ask_subagent", {"replies": [[PAY]]}]])
    failure, success = list_tool_results(run)
    assert (FAILURE_NOTICE in failure, success) == (False, "Done.")


def test_a_model_failure_keeps_the_tool_result_in_the_conversation(mesh):
    run_turn(mesh, [PAY], "fail")
    assert list_tool_results(run_turn(mesh)) == ["transfer-1"]


def test_a_message_cannot_reuse_the_call_of_another_conversation(mesh, bank):
    messages = run_turn(mesh, [["pay_and_fail", {}]]).output["messages"]
    messages[2]["response_metadata"][METADATA_KEY].append("unknown-call")
    mesh.start("agent", {"messages": [*messages, *build_input([PAY])["messages"]]}, conversation_id="other")
    assert bank.transfers == ["pay A", "pay A"]

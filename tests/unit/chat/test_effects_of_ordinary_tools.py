"""Deduplication and failure reports for a custom tool that calls `perform`, combined with `effect_tool`."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from recibo import Effect, perform
from recibo.agents._tools import REUSED_NOTICE
from recibo.testing import Mesh
from tests.support.chat.flows import TOOLS, Payment, ScriptedModel, build_input, list_tool_results, pay

set_password = Effect("set_password", dict, str)


@tool
async def pay_invoice(invoice: str) -> str:
    """Pay an invoice."""
    return await perform(pay, Payment(invoice=invoice))


@tool
async def reset_password(user: str) -> str:
    """Reset a password, and then fail the turn."""
    await perform(set_password, {"user": user, "password": "secret-input"})
    raise ConnectionError("The mail server is unavailable.")


agent = create_agent(ScriptedModel(), [*TOOLS, pay_invoice, reset_password])


@pytest.mark.parametrize("replay", [True, False])
def test_an_effect_applied_after_a_failed_tool_call_is_reused(bank, replay):
    bank.refusal_count = 1
    replies = [[[name, {"invoice": "A"}]] for name in ("pay", "pay_invoice", "pay")]
    with Mesh(flows={"agent": agent}, handlers=bank.build_handlers(), replay=replay) as mesh:
        run = mesh.start("agent", build_input(*replies))
        assert (bank.transfers, list_tool_results(run)[-1]) == (["pay A"], f"{REUSED_NOTICE}\n\ntransfer-1")


def test_a_failed_turn_report_omits_effect_values_that_the_tool_did_not_expose_to_the_model():
    with Mesh(flows={"agent": agent}, handlers={set_password: lambda *_: "secret-output"}) as mesh:
        mesh.start("agent", build_input([["reset_password", {"user": "ada"}]]), conversation_id="c")
        second = mesh.start("agent", build_input(), conversation_id="c")
        assert "secret" not in str(second.output)
        assert list_tool_results(second)[0].endswith('- set_password {"user":"ada"}: applied.')

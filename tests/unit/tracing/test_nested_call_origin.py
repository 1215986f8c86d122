"""How the trace, the timeline and `recibo show` present an effect that a specialist requests."""

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from recibo import Approval, Capability, Effect, delegate, perform
from recibo._internal.specialist_calls import mark_tool_call
from recibo.adapters.run import adapt
from recibo.testing import Mesh
from recibo_cli.rendering.next_steps import build_call_step
from recibo_cli.rendering.receipts import print_receipts
from recibo_cli.rendering.text import TerminalConsole
from recibo_cli.rendering.timeline import TimelinePrinter

payables = Capability("payables", str, str)
pay = Effect("pay", int, str, approval=Approval(roles=["finance"]))


async def pay_invoice(run):
    with mark_tool_call("pay_invoice", "call_1"):
        return await run.spans.tool("pay_invoice", "call_1").around(lambda: perform(pay, 5))


async def process(state):
    await delegate(payables, "Pay it.")


@pytest.fixture
def mesh():
    graph = StateGraph(MessagesState).add_node(process).add_edge(START, "process")
    handlers = {payables: adapt(payables, pay_invoice).handle, pay: lambda amount, ctx: "paid"}
    with Mesh(flows={"invoices": graph}, handlers=handlers) as mesh:
        yield mesh


def render_run(run):
    printer = TimelinePrinter(console := TerminalConsole())
    with console.capture() as output:
        for event in run.events:
            printer.print_event(event)
        print_receipts(console, run.calls)
    return " ".join(output.get().split())


def test_show_names_the_delegation_and_the_tool_call(mesh):
    run = mesh.start("invoices", {"messages": []})
    delegation, _ = run.calls
    text = render_run(run)
    assert "effect requested by payables in the tool call pay_invoice (call_1)" in text
    assert f"Delegation {delegation.id} Tool call pay_invoice (call_1)" in text
    assert "Waits for an effect or a question that its specialist requested" in text
    assert "payables delegation pending 1 suspension" in text
    assert build_call_step(delegation, []) is None

    mesh.approve()
    text = render_run(run)
    assert "payables attempt 1 resumed" in text
    assert "payables delegation completed 1 attempt, 1 suspension" in text
    assert "deferred" not in text


@pytest.mark.parametrize("is_approved", [True, False])
def test_an_effects_span_is_a_child_of_its_delegation(list_spans, mesh, is_approved):
    run = mesh.start("invoices", {"messages": []})
    mesh.approve() if is_approved else run.cancel()
    spans = {span.name: span for span in list_spans()}
    assert spans["perform pay"].parent.span_id == spans["delegate payables"].context.span_id
    assert spans["delegate payables"].parent.span_id == spans["node process"].context.span_id
    expected = {"recibo.parent_call.id": run.calls[0].id, "gen_ai.tool.call.id": "call_1"}
    assert expected.items() <= spans["perform pay"].attributes.items()


def test_a_suspension_is_not_an_error(list_spans, mesh):
    mesh.start("invoices", {"messages": []})
    mesh.approve()
    handler_spans = [span for span in list_spans() if span.name == "handle payables"]
    assert [span.attributes["outcome"] for span in handler_spans] == ["suspended", "succeeded"]
    assert "execute_tool pay_invoice" in {span.name for span in list_spans()}
    assert all(span.status.is_ok for span in list_spans())

"""The node and tool spans of a flow. The test kit parks and replays a node after each of its calls."""

import json
import time
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import interrupt

from recibo import Approval, Effect, perform
from recibo.testing import Mesh
from recibo_contracts.calls.models import CallPolicy, EnclosingSpan, Receipt
from recibo_contracts.ids import compute_call_id, generate_execution_id
from recibo_orchestrator.execution.tracing import ExecutionTracer
from recibo_orchestrator.state.task_spans import current_span, trace_node
from recibo_platform.observability.tracing import start_trace

archive = Effect("archive", str, str)
pay = Effect("pay", int, str, approval=Approval(roles=["finance"]))
HANDLERS = {archive: lambda name, ctx: "archived", pay: lambda amount, ctx: "paid"}
HANDLER_OPERATIONS = ("run", "handle", "record")


@tool
async def look_up(name: str, state: Annotated[dict, InjectedState]) -> str:
    """Look up an invoice."""
    return "found"


@tool
async def archive_invoice(name: str) -> str:
    """Archive an invoice."""
    return await perform(archive, name)


@tool
async def pay_invoice(amount: int) -> str:
    """Pay an invoice."""
    return await perform(pay, amount)


@tool
async def confirm() -> str:
    """Ask for a confirmation."""
    return interrupt("Continue?")


def build_graph(**arguments_by_tool):
    async def plan(state):
        calls = [{"name": name, "args": args, "id": f"call_{name}"} for name, args in arguments_by_tool.items()]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    tools = ToolNode([look_up, archive_invoice, pay_invoice, confirm])
    agent = StateGraph(MessagesState).add_sequence([("plan", plan), ("tools", tools)]).add_edge(START, "plan")
    return StateGraph(MessagesState).add_node("agent", agent.compile()).add_edge(START, "agent")


def create_mesh(graph):
    return Mesh(flows={"invoices": graph}, handlers=HANDLERS)


def list_parent_names(spans):
    """Return the name of each node, tool and call span with its parent's. The parent of a root node is None."""
    names = {span.context.span_id: span.name for span in spans}
    pairs = [(span.name, names.get(span.parent.span_id)) for span in spans]
    return sorted(pair for pair in pairs if pair[0].split()[0] not in HANDLER_OPERATIONS)


def find_span(spans, name):
    (span,) = (span for span in spans if span.name == name)
    return span


INVOICE_GRAPH = build_graph(look_up={"name": "a"}, archive_invoice={"name": "a"}, pay_invoice={"amount": 5})
INVOICE_SPANS = [
    ("execute_tool archive_invoice", "node tools"),
    ("execute_tool look_up", "node tools"),
    ("execute_tool pay_invoice", "node tools"),
    ("node agent", None),
    ("node plan", "node agent"),
    ("node tools", "node agent"),
    ("perform archive", "execute_tool archive_invoice"),
    ("perform pay", "execute_tool pay_invoice"),
]


def test_a_replayed_node_and_its_tools_have_one_span_each(list_spans):
    with create_mesh(INVOICE_GRAPH) as mesh:
        run = mesh.start("invoices", {"messages": []})
        approved_at = time.time_ns()
        mesh.approve()
        assert run.status == "completed"
    spans = list_spans()
    assert sum(span.name == "run invoices" for span in spans) >= 3
    assert list_parent_names(spans) == INVOICE_SPANS
    for name in ("node agent", "node tools", "execute_tool pay_invoice"):
        assert find_span(spans, name).start_time < approved_at < find_span(spans, name).end_time
    tool_attributes = find_span(spans, "execute_tool pay_invoice").attributes
    assert tool_attributes["gen_ai.tool.call.id"] == "call_pay_invoice"
    assert not {"gen_ai.tool.call.arguments", "gen_ai.tool.call.result"} & tool_attributes.keys()
    assert find_span(spans, "perform pay").attributes["messaging.operation.type"] == "send"


def test_cancelling_a_parked_execution_leaves_no_orphan_span(list_spans):
    with create_mesh(INVOICE_GRAPH) as mesh:
        mesh.start("invoices", {"messages": []}).cancel()
    assert list_parent_names(spans := list_spans()) == INVOICE_SPANS
    assert find_span(spans, "node tools").attributes["outcome"] == "cancelled"


def test_a_failed_call_sets_the_error_type_of_its_tool_and_nodes(list_spans):
    with create_mesh(build_graph(pay_invoice={"amount": 5})) as mesh:
        run = mesh.start("invoices", {"messages": []})
        mesh.reject()
        assert run.status == "failed"
    names = ("perform pay", "execute_tool pay_invoice", "node tools", "node agent")
    assert {find_span(list_spans(), name).attributes["error.type"] for name in names} == {"rejected"}


@pytest.mark.parametrize("replay", [True, False])
def test_an_interrupted_tool_has_one_span(list_spans, replay):
    with Mesh(flows={"invoices": build_graph(confirm={})}, replay=replay) as mesh:
        mesh.start("invoices", {"messages": []})
        mesh.answer("yes")
    assert find_span(list_spans(), "execute_tool confirm").status.is_ok


def test_content_capture_omits_injected_arguments(list_spans, capture_content):
    with create_mesh(build_graph(look_up={"name": "a"})) as mesh:
        mesh.start("invoices", {"messages": []})
    attributes = find_span(list_spans(), "execute_tool look_up").attributes
    assert json.loads(attributes["gen_ai.tool.call.arguments"]) == {"name": "a"}
    assert json.loads(attributes["gen_ai.tool.call.result"]) == "found"


def test_an_execution_that_is_not_exported_stores_no_spans():
    trace = start_trace(None)
    tracer = ExecutionTracer(trace, {}, 0, follows_crash=False)
    with current_span.set(tracer.root_span), trace_node("task", "review") as span:
        assert span is None
        assert tracer.start_call_span(compute_call_id(generate_execution_id()), "effect")[1] is None


@pytest.mark.parametrize(("follows_crash", "expected_names"), [(True, ["node review"]), (False, [])])
def test_a_recovery_exports_the_finished_nodes_of_a_crashed_orchestrator(list_spans, follows_crash, expected_names):
    trace, execution_id = start_trace(None), generate_execution_id()
    node = EnclosingSpan(id="1" * 16, parent_id=trace.span_id, name="node review", started_at=1, attributes={})
    receipt = Receipt(compute_call_id(execution_id), "effect", "pay", "chat", trace.traceparent, CallPolicy())
    receipt.enclosing_spans = (node,)
    tracer = ExecutionTracer(trace, {"conversation_id": "chat", "flow": "invoices"}, 0, follows_crash)
    tracer.restore_call_span(receipt, position=1, settled_at=2)
    tracer.emit_run_span("completed")
    assert [span.name for span in list_spans()] == [*expected_names, "run invoices"]

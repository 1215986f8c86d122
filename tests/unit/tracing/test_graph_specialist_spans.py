"""The node and tool spans of a graph specialist."""

import json
from datetime import UTC, datetime

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from recibo import Capability, Context, graph_specialist


@tool
def look_up(name: str) -> dict:
    """Look up an invoice."""
    return {"amount": 5, "password": "hunter2"}


def plan(state):
    return {"messages": [AIMessage("", tool_calls=[{"name": "look_up", "args": {"name": "a"}, "id": "call_0"}])]}


def answer(state):
    return {"messages": [AIMessage("Five.")]}


async def test_each_node_and_tool_call_has_a_span(list_spans, capture_content):
    graph = StateGraph(MessagesState).add_sequence([plan, ("tools", ToolNode([look_up])), answer])
    specialist = graph_specialist(Capability("clerk", str, str), lambda ctx: graph.add_edge(START, "plan"))
    await specialist.handle("How much?", Context("chat", "execution", "call", 1, "key", datetime.now(UTC)))

    spans = list_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [(span.name, span.parent and names[span.parent.span_id]) for span in spans] == [
        ("node plan", "invoke_agent clerk"),
        ("execute_tool look_up", "node tools"),
        ("node tools", "invoke_agent clerk"),
        ("node answer", "invoke_agent clerk"),
        ("invoke_agent clerk", None),
    ]
    attributes = spans[1].attributes
    assert (attributes["gen_ai.tool.call.id"], attributes["gen_ai.conversation.id"]) == ("call_0", "chat")
    assert json.loads(attributes["gen_ai.tool.call.arguments"]) == {"name": "a"}
    assert json.loads(attributes["gen_ai.tool.call.result"]) == {"amount": 5, "password": "***"}

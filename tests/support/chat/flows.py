"""Agents whose model reads scripted replies from the user message, and graphs that fail during a superstep."""

import asyncio
import json
import operator
from decimal import Decimal
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send
from pydantic import BaseModel

from recibo import Approval, Effect, NotApplied, effect_tool, perform, run_flow, sleep, wait_for


class Payment(BaseModel):
    invoice: str
    amount: Decimal = Decimal(1)


pay = Effect("pay", Payment, str)
tip = Effect("tip", Payment, str, repeatable=True)
wire = Effect("wire", Payment, str, approval=Approval(["officer"], editable=["amount"]))
refund = Effect("refund", Payment, str, approval=Approval(["officer"]))


class Bank:
    """Fake effect handlers that record each transfer. The next `refusal_count` requests raise `NotApplied`."""

    def __init__(self):
        self.transfers = []
        self.refusal_count = 0

    def build_handlers(self):
        def build_handler(name):
            async def apply_payment(payment, ctx):
                if self.refusal_count:
                    self.refusal_count -= 1
                    raise NotApplied("The account is locked.", retry=False)
                self.transfers.append(f"{name} {payment.invoice}")
                return f"transfer-{len(self.transfers)}"

            return apply_payment

        return {effect: build_handler(effect.name) for effect in (pay, tip, wire, refund)}


def build_input(*replies):
    """Return an agent input that makes `ScriptedModel` return `replies` in order, and then "Done.".

    Each reply is a list of tool calls such as `["pay", {"invoice": "A"}]`, or "fail" to raise `ConnectionError`.
    """
    return {"messages": [{"role": "user", "content": json.dumps(replies)}]}


def check_tool_results(messages):
    """Validate `messages` as providers do: each tool call needs exactly one result before any other message."""
    pending_call_ids = []
    for message in messages:
        if message.type == "tool":
            pending_call_ids.remove(message.tool_call_id)
        else:
            assert not pending_call_ids, f"The tool calls {pending_call_ids} have no result."
            pending_call_ids = [tool_call["id"] for tool_call in getattr(message, "tool_calls", ())]
    assert not pending_call_ids, f"The tool calls {pending_call_ids} have no result."


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        check_tool_results(messages)
        turn_start_index = max(index for index, message in enumerate(messages) if message.type == "human")
        reply_index = sum(message.type == "ai" for message in messages[turn_start_index:])
        reply = [*json.loads(messages[turn_start_index].content), []][reply_index]
        if reply == "fail":
            raise ConnectionError("The provider returned 500.")
        tool_calls = [
            {"name": name, "args": arguments, "id": f"{len(messages)}-{index}"}
            for index, (name, arguments) in enumerate(reply)
        ]
        message = AIMessage("" if tool_calls else "Done.", tool_calls=tool_calls)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages)


@tool
async def wait() -> str:
    """Wait for the signal `go`."""
    return await wait_for("go", str)


@tool
async def subagent(replies: list[Any]) -> str:
    """Run another agent in this execution."""
    return (await inner_agent.ainvoke(build_input(*replies)))["messages"][-2].content


@tool
async def child(replies: list[Any]) -> str:
    """Run another agent as a child execution."""
    return (await run_flow("agent", build_input(*replies)))["messages"][-2]["content"]


@tool
async def fail_later() -> str:
    """Fail the turn after one minute."""
    await sleep("1m")
    raise ConnectionError("The application database is unavailable.")


TOOLS = [
    *(effect_tool(effect) for effect in (pay, tip, wire)),
    effect_tool(pay, name="pay_undoable", undo=refund),
    effect_tool(pay, name="pay_keyed", key=lambda payment: payment.invoice),
    effect_tool(wire, name="wire_keyed", key=lambda payment: payment.invoice),
    *(wait, subagent, child, fail_later),
]
inner_agent = create_agent(ScriptedModel(), TOOLS)


def build_react_graph(state_schema):
    """Return an agent graph in which one task runs all the tool calls of a message."""

    async def call_model(state):
        return {"messages": [await ScriptedModel().ainvoke(state["messages"])]}

    graph = StateGraph(state_schema).add_node(call_model).add_node("tools", ToolNode(TOOLS))
    graph.add_conditional_edges("call_model", tools_condition)
    return graph.add_edge(START, "call_model").add_edge("tools", "call_model")


def add_message_writes(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


class DeltaMessages(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(add_message_writes)]


def wrap_in_node(subgraph):
    return StateGraph(MessagesState).add_node("agent", subgraph).add_edge(START, "agent")


class BranchState(TypedDict, total=False):
    nodes: list[str]
    log: Annotated[list[str], operator.add]
    winner: str


def build_branching_graph():
    """Return a graph whose entry nodes are listed in the input field `nodes`.

    `left` and `right` have edges to a join, and `left` also emits a `Send`.
    """

    def build_logging_node(name):
        async def log_name(state):
            return {"log": [name], "winner": name} if name.startswith("writer") else {"log": [name]}

        return log_name

    async def pay_invoice(state):
        return {"log": [await perform(pay, Payment(invoice="A"))]}

    async def pay_twice(state):
        return {"log": sorted(await asyncio.gather(*(perform(pay, Payment(invoice="A")) for _ in range(2))))}

    async def run_child(state):
        return {"log": await run_flow("functional", {"invoice": "A"})}

    async def run_child_in_loop(state):
        for _ in range(2):
            await run_child(state)

    async def wait_for_signal(state):
        return {"log": [await wait_for("go", str)]}

    graph = StateGraph(BranchState).add_node(pay_invoice).add_node(pay_twice)
    graph.add_node(run_child).add_node(run_child_in_loop)
    for name in ("left", "right", "join", "after_payment", "writer_1", "writer_2"):
        graph.add_node(name, build_logging_node(name))
    graph.add_node("sent", wait_for_signal).add_node("wait", wait_for_signal)
    graph.add_node("deferred", build_logging_node("deferred"), defer=True)
    graph.add_conditional_edges(START, lambda state: state["nodes"])
    graph.add_conditional_edges("left", lambda state: [Send("sent", {}), "deferred", "pay_invoice"])
    return graph.add_edge(["left", "right"], "join").add_edge("pay_invoice", "after_payment")


@task
async def pay_in_task(invoice):
    return await perform(pay, Payment(invoice=invoice))


@entrypoint()
async def functional(request, *, previous=None):
    result = await pay_in_task(request["invoice"])
    if request.get("fail"):
        raise ConnectionError("The application database is unavailable.")
    return [*(previous or ()), result]


FLOWS = {
    "agent": create_agent(ScriptedModel(), TOOLS),
    "react": build_react_graph(MessagesState),
    "delta": build_react_graph(DeltaMessages),
    "agent-node": wrap_in_node(inner_agent),
    "stateful-agent-node": wrap_in_node(build_react_graph(MessagesState).compile(checkpointer=True)),
    "branches": build_branching_graph(),
    "functional": functional,
}


def list_tool_results(run):
    return [message["content"] for message in run.output["messages"] if message["type"] == "tool"]

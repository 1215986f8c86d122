"""Agents that pay, and small graphs whose states are compared with those that LangGraph itself reports."""

import operator
import uuid
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from kit import Job, call_external_service, flow, pay, pay_again, pay_approved
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Send, interrupt

from recibo import ask, effect_tool, perform, record, run_flow, wait_for


class ObedientModel(BaseChatModel):
    """Makes one tool call for each `TOOL:TAG` word of the last human message, and ignores every notice.

    Its final answer is the text of all messages that it has received, so a test can check what it was told.
    """

    @property
    def _llm_type(self):
        return "obedient"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        pending_ids = []
        for message in messages:  # Providers reject a tool call whose result doesn't follow it directly.
            assert message.type == "tool" or not pending_ids, f"The tool calls {pending_ids} have no result."
            pending_ids += [tool_call["id"] for tool_call in getattr(message, "tool_calls", ())]
            if message.type == "tool":
                pending_ids.remove(message.tool_call_id)
        assert not pending_ids, f"The tool calls {pending_ids} have no result."
        turn_start = max(index for index, message in enumerate(messages) if message.type == "human")
        requests = [word.split(":") for word in messages[turn_start].text.split() if word.count(":") == 1]
        if requests := requests[sum(message.type == "tool" for message in messages[turn_start:]) :]:
            name, tag = requests[0]
            reply = AIMessage("", tool_calls=[{"name": name, "args": {"tag": tag}, "id": f"call-{len(messages)}"}])
        else:
            texts = [message.text for message in messages if not message.text.startswith("Saw ")]
            reply = AIMessage("Saw " + " | ".join(texts))
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
async def wait(tag: str) -> str:
    """Wait for the signal `go`."""
    return await wait_for("go", str)


@tool
async def confirm(tag: str) -> str:
    """Ask the user."""
    return interrupt(f"Confirm {tag}?")


@tool
async def consult(tag: str) -> str:
    """Ask an officer."""
    return await ask(f"Allow {tag}?", str, roles=["officer"])


@tool
async def unique(tag: str) -> str:
    """Pay with an input that differs in each run."""
    return str(await perform(pay, Job(tag=tag, value=await record("memo", lambda: uuid.uuid4().hex))))


@tool
async def child(tag: str) -> str:
    """Pay in a child flow."""
    await run_flow("agent", {"messages": [{"role": "user", "content": f"pay:{tag}"}]})
    return "Paid."


@tool
async def fetch(tag: str) -> str:
    """Call the fake external service, which a test can make fail."""
    return str(await call_external_service("fetch", "node", Job(tag=tag)))


TOOLS = [
    *(effect_tool(pay), effect_tool(pay_approved, name="wire"), effect_tool(pay, name="book", undo=pay_again)),
    *(wait, confirm, consult, unique, child, fetch),
]


@flow
def agent():
    return create_agent(ObedientModel(), TOOLS)


@flow
def paused_agent():
    return create_agent(ObedientModel(), TOOLS, interrupt_before=["tools"])


@flow
def reviewed_agent():
    return create_agent(ObedientModel(), TOOLS, middleware=[HumanInTheLoopMiddleware({"pay": True})])


def add_message_writes(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(add_message_writes)]


@flow
def delta_agent():
    return StateGraph(DeltaState).add_node("agent", create_agent(ObedientModel(), TOOLS)).add_edge(START, "agent")


class Log(TypedDict, total=False):
    log: Annotated[list[str], operator.add]


def build_sequence(*names):
    graph = StateGraph(Log).add_sequence([(name, lambda state, name=name: {"log": [name]}) for name in names])
    return graph.add_edge(START, names[0])


@flow
def sequence():
    return build_sequence("a", "b", "c")


@flow
def fan_out():
    """A graph with a join, a deferred node, Sends and a subgraph."""
    graph = build_sequence("a", "b", "c").add_node("inner", build_sequence("x", "y").compile()).add_edge("a", "inner")
    graph.add_node("join", lambda state: {"log": ["join"]}).add_edge(["c", "inner"], "join")
    graph.add_node("last", lambda state: {"log": ["last"]}, defer=True).add_edge("a", "last")
    graph.add_node("sent", lambda item: {"log": [item]})
    return graph.add_conditional_edges("b", lambda state: [Send("sent", "first"), Send("sent", "second")])


@flow
def nested_question():
    inner = build_sequence("x").add_node("ask", lambda state: {"log": [interrupt("Name?")]}).add_edge("x", "ask")
    return build_sequence("a").add_node("inner", inner.compile()).add_edge("a", "inner")


@flow
def nested_breakpoints():
    inner = build_sequence("x", "y", "z").compile(interrupt_after=["x"], interrupt_before=["z"])
    return StateGraph(Log).add_node("inner", inner).add_edge(START, "inner")


class Counter(TypedDict, total=False):
    count: int
    total: Annotated[int, operator.add]


@flow
def persistent_subgraph():
    """`count` is the number of times that the subgraph has run in this branch."""
    inner = StateGraph(Counter).add_node("add", lambda state: {"total": 1}).add_edge(START, "add")
    subgraph = inner.compile(checkpointer=True)

    async def run_subgraph(state):
        return {"count": (await subgraph.ainvoke({"count": 0}))["total"]}

    return StateGraph(Counter).add_node(run_subgraph).add_edge(START, "run_subgraph")


@flow
def instalments():
    """Two nodes pay the same input, which is the first log entry."""

    async def pay_instalment(state):
        await perform(pay, Job(tag=state["log"][0]))
        return {"log": ["paid"]}

    graph = StateGraph(Log).add_sequence([("first", pay_instalment), ("second", pay_instalment)])
    return graph.add_edge(START, "first")


@dataclass
class Route:
    last_node: str


@flow
def routed():
    """Its context has a required field, from which the factory derives an edge."""

    def make_graph(config):
        graph = StateGraph(Log, Route)
        for name in ("a", "b", "c"):
            graph.add_node(name, lambda state, name=name: {"log": [name]})
        return graph.add_edge(START, "a").add_edge("a", config["configurable"].get("last_node", "b"))

    return make_graph


@flow
def shared_memory():
    """A subgraph stores its checkpoints under the `thread_id` that is the first log entry."""
    subgraph = build_sequence("x").compile()

    async def run_subgraph(state, config):
        configurable = config["configurable"] | {"thread_id": state["log"][0]}
        await subgraph.ainvoke({"log": ["private"]}, config | {"configurable": configurable})

    return StateGraph(Log).add_node(run_subgraph).add_edge(START, "run_subgraph")

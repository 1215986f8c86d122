"""The graphs of the tests of threads, runs and streams. The text of the last message is the tag of each request."""

import operator
from typing import Annotated, Any, TypedDict

from kit import Job, call_external_service, flow, pay, pay_again, pay_approved
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

from recibo import Capability, ask, delegate, perform, run_flow, specialist

clerk = Capability("clerk", str, str)


@specialist(clerk)
async def handle_clerk(tag, ctx):
    return (await perform(pay_approved, Job(tag=tag))).tag


class Answers(TypedDict, total=False):
    tag: str
    answers: Annotated[list[Any], operator.add]


class PausingModel(BaseChatModel):
    """Streams six tokens. After the third it calls the external service, where a test can block it."""

    @property
    def _llm_type(self):
        return "pausing"

    def _generate(self, *_, **__):
        raise NotImplementedError("PausingModel only streams.")

    async def _astream(self, messages, *_, **__):
        for token in "abcdef":
            if token == "d":
                await call_external_service("model", "node", Job(tag=messages[-1].content))
            yield ChatGenerationChunk(message=AIMessageChunk(token))


def build_graph(state_type, *nodes, is_parallel=False):
    builder = StateGraph(state_type)
    previous_name = START
    for name, node in nodes:
        builder.add_node(name, node).add_edge(START if is_parallel else previous_name, name)
        previous_name = name
    return builder.compile()


def reply(state):
    get_stream_writer()({"progress": 1})
    return {"messages": [AIMessage(f"echo {state['messages'][-1].content}")]}


@flow
def echo():
    return build_graph(MessagesState, ("reply", reply))


@flow
def nested():
    return build_graph(MessagesState, ("inner", build_graph(MessagesState, ("reply", reply))))


@flow
def chat():
    async def call_model(state):
        return {"messages": [await PausingModel().ainvoke(state["messages"], stream=True)]}

    return build_graph(MessagesState, ("model", call_model))


@flow
def tool_user():
    @tool
    def double(number: int) -> int:
        """Return twice the number."""
        return 2 * number

    def request_tool(state):
        return {"messages": [AIMessage("", tool_calls=[{"id": "call-1", "name": "double", "args": {"number": 4}}])]}

    return build_graph(MessagesState, ("request", request_tool), ("tools", ToolNode([double])))


@flow
def failing():
    def fail(state):
        raise ValueError("no stock")

    return build_graph(MessagesState, ("fail", fail))


@flow
def two_interrupts():
    first = ("first", lambda state: {"answers": [interrupt("first?")]})
    return build_graph(Answers, first, ("second", lambda state: {"answers": [interrupt("second?")]}))


@flow
def parallel_questions():
    async def ask_number(state):
        return {"answers": [await ask("number?", int)]}

    word = ("word", lambda state: {"answers": [interrupt("word?")]})
    return build_graph(Answers, ("number", ask_number), word, is_parallel=True)


@flow
def payment():
    async def send_payment(state):
        return {"answers": [(await perform(pay_approved, Job(tag=state["tag"]))).tag]}

    return build_graph(Answers, ("pay", send_payment))


@flow
def parent_of_payment():
    async def run_child(state):
        return {"answers": (await run_flow("payment", {"tag": state["tag"]}))["answers"]}

    return build_graph(Answers, ("child", run_child))


@flow
def parent_of_two_payments():
    async def run_children(state):
        return {"answers": [await run_flow("payment", {"tag": state["tag"] + suffix}) for suffix in ("-1", "-2")]}

    return build_graph(Answers, ("children", run_children))


@flow
def delegated_payment():
    async def call_clerk(state):
        return {"answers": [await delegate(clerk, state["tag"])]}

    return build_graph(Answers, ("clerk", call_clerk))


@flow
def undoable_payment():
    async def send_payment(state):
        await perform(pay, Job(tag=state["tag"]), undo=pay_again)

    return build_graph(Answers, ("pay", send_payment), ("confirm", lambda state: {"answers": [interrupt("sure?")]}))

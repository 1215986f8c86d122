import dataclasses
import enum
import math
from decimal import Decimal
from typing import Any, TypedDict

import numpy
from kit import Job, flow, pay_approved
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, wrap_model_call, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, create_model

from recibo import Approval, Capability, Effect, ask, blocking, effect, perform, run_flow, specialist, wait_for


class Options(BaseModel):
    dry_run: bool = False


class Payment(BaseModel):
    amount: Decimal
    options: Options = Options()


class State(TypedDict, total=False):
    payment: Payment
    value: Any


class Context(TypedDict, total=False):
    payment: Payment


quote = Capability("quote", Payment, str)
wire = Effect("wire", Payment, str, approval=Approval(roles=["officer"], editable=["amount", "options"]))
refund = Effect("refund", str, Payment)


@effect(refund)
async def lose_refund_reply(reference, ctx):
    raise RuntimeError("The reply was lost.")


@specialist(quote)
async def quote_payment(payment, ctx):
    return str(payment.amount)


@effect(wire)
async def wire_payment(payment, ctx):
    return str(payment.amount)


def build_graph(node, state=State, **options):
    return StateGraph(state, **options).add_node("node", node).add_edge(START, "node")


@flow
def echo():
    def node(state, runtime):
        return {"value": str((state.get("payment") or runtime.context["payment"]).amount)}

    return build_graph(node, context_schema=Context)


@flow
def collects():
    async def node(state):
        answer = await ask("How much?", Payment)
        early, awaited = await wait_for("early", Payment), await wait_for("awaited", Payment)
        wired = await perform(wire, Payment(amount=1))
        return {"value": [str(answer.amount), str(early.amount), str(awaited.amount), wired]}

    return build_graph(node)


@flow
def refunds():
    async def node(state):
        return {"value": str((await perform(refund, "a")).amount)}

    return build_graph(node)


class Measurements(MessagesState):
    ratio: float
    image: bytes
    matrix: Any


@flow
def measures():
    def node(state):
        message = ToolMessage("2 rows", tool_call_id="call-1", artifact=[{"price": math.nan}, {b"text": b"\xff"}])
        matrix = numpy.array([[1.5, math.nan], [2, 3]], order="F")
        return {"messages": [message], "ratio": -math.inf, "image": b"\x89PNG", "matrix": matrix}

    return build_graph(node, Measurements)


class Image(BaseModel):
    ratio: float
    image: bytes


@flow
def parent():
    async def node(state):
        output = await run_flow("measures", {}, Image)
        return {"value": repr((output.ratio, output.image))}

    return build_graph(node)


def define_classes():
    class Colour(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Paint:
        colour: Colour

    return Colour, Paint


@flow
def local_classes():
    (colour, paint), (other_colour, other_paint) = define_classes(), define_classes()
    dynamic = create_model("Dynamic", size=int)

    def create_values():
        return [paint(colour.RED), other_paint(other_colour.RED), dynamic(size=1)]

    async def compare(state):
        await wait_for("go", Any)
        return {"value": state["value"] == create_values()}

    graph = build_graph(lambda state: {"value": create_values()})
    return graph.add_node(compare).add_edge("node", "compare")


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        reply = self.responses[any(message.type == "tool" for message in messages)]
        return ChatResult(generations=[ChatGeneration(message=reply.model_copy())])


@flow
def agent():
    class Verdict(BaseModel):
        urgent: bool

    class Uppercase(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return (message := handler(request)).model_copy(update={"content": message.content.upper()})

    @wrap_tool_call
    def append_signal(request, handler):
        message = handler(request)
        return message.model_copy(update={"content": f"{message.content} {blocking(wait_for('go', str))}"})

    @wrap_model_call
    def pass_through(request, handler):
        return handler(request)

    def pay(tag: str) -> str:
        """Pay."""
        return blocking(perform(pay_approved, Job(tag=tag))).tag

    replies = [
        AIMessage("", tool_calls=[{"name": "pay", "args": {"tag": "paid"}, "id": "call-1"}]),
        AIMessage("", tool_calls=[{"name": "Verdict", "args": {"urgent": True}, "id": "call-2"}]),
    ]
    middleware = [Uppercase(), append_signal, pass_through]
    model = ScriptedModel(responses=replies)
    return create_agent(model, [pay], middleware=middleware, response_format=ToolStrategy(Verdict))

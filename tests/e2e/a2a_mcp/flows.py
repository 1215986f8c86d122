from typing import Annotated, Any, TypedDict

from kit import Done, Job, call_external_service, flow, work
from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt
from pydantic import BaseModel

from recibo import Approval, Capability, Effect, ask, delegate, effect, perform, run_flow, specialist

wire = Effect("wire", Job, Done, approval=Approval(roles=["officer"], count=2, editable=["value"]))
shout = Capability("shout", str, str)


@effect(wire)
async def handle_wire(job, ctx):
    return await call_external_service("wire", "apply", job, ctx)


@specialist(shout)
async def handle_shout(text, ctx):
    ctx.progress("Breathing in")
    await call_external_service("shout", "work", Job(tag=text[:20]), ctx)
    return text.upper()


class State(TypedDict, total=False):
    tag: str
    value: Any


class Chat(TypedDict):
    messages: Annotated[list, add_messages]


class Line(BaseModel):
    item: str
    quantity: int


class Order(BaseModel):
    customer: str
    city: str
    lines: list[Line] = []


def build_single_node_graph(node, state=State):
    return StateGraph(state).add_node("node", node).add_edge(START, "node")


@flow
def hidden():
    return build_single_node_graph(lambda state: {})


@flow
def orders():
    return build_single_node_graph(lambda state: {}, Order)


@flow
def job():
    async def node(state):
        return {"value": (await delegate(work, Job(**state))).value}

    return build_single_node_graph(node)


@flow
def interview():
    async def node(state):
        await delegate(work, Job(tag=state["tag"]))
        name = await ask("Your name?", str, roles=["starter"])
        city = await ask("Your city?", str, roles=["starter"])
        return {"value": [name, city, await ask("Your age?", int, roles=["starter"])]}

    return build_single_node_graph(node)


@flow
def middle():
    async def node(state):
        await delegate(work, Job(tag=state["tag"]))
        return {"value": await ask("Your city?", str, roles=["starter"])}

    return build_single_node_graph(node)


@flow
def family():
    """Ask three questions, of which the second comes from a grandchild execution."""

    async def node(state):
        if state.get("value"):
            return await run_flow("middle", {"tag": state["tag"]})
        name = await ask("Your name?", str, roles=["starter"])
        city = (await run_flow("family", {"tag": state["tag"], "value": "child"}))["value"]
        return {"value": [name, city, await ask("Your age?", int, roles=["starter"])]}

    return build_single_node_graph(node)


@flow
def both():
    graph = StateGraph(Order)
    for field in ("customer", "city"):
        graph.add_node(f"ask-{field}", lambda state, field=field: {field: interrupt(f"Which {field}?")})
        graph.add_edge(START, f"ask-{field}")
    return graph


@flow
def payment():
    async def node(state):
        return {"value": (await perform(wire, Job(**state))).value}

    return build_single_node_graph(node)


@flow
def chat():
    async def node(state):
        user_messages = [message.content for message in state["messages"] if message.type == "human"]
        await call_external_service("chat", "node", Job(tag=user_messages[-1]))
        model = GenericFakeChatModel(messages=iter([f"I heard {' and '.join(user_messages)}"]))
        reply = await model.ainvoke(state["messages"])
        await call_external_service("chat", "node", Job(tag=f"{user_messages[-1]}/replied"))
        return {"messages": [reply]}

    return build_single_node_graph(node, Chat)

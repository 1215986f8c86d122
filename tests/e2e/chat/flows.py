import operator
import os
from dataclasses import asdict, dataclass
from typing import Annotated, Any, TypedDict

from kit import Done, Job, call_external_service, flow, work
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, AnyMessage
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from recibo import delegate, run_flow, specialist, wait_for


@specialist(work)
async def handle_work(job, ctx):
    ctx.progress(f"Looking for {job.tag}")
    return Done(tag=job.tag, value="found", serial=0)


@dataclass
class Context:
    user_id: str
    caller_roles: tuple[str, ...] = ()
    seats: int = 1


class State(TypedDict, total=False):
    value: Any


def build_single_node_graph(node, state=State, **options):
    return StateGraph(state, **options).add_node("node", node).add_edge(START, "node")


async def look_up(order: str, runtime: ToolRuntime) -> str:
    """Find an order."""
    runtime.stream_writer({"looking": order})
    return (await delegate(work, Job(tag=order))).value


def remember(fact: str, runtime: ToolRuntime[Context]) -> str:
    """Keep a fact about the user, and list those that are known."""
    namespace = ("facts", runtime.context.user_id)
    runtime.store.put(namespace, fact, {"fact": fact})
    return ",".join(sorted(item.value["fact"] for item in runtime.store.search(namespace)))


def build_agent(**options):
    url = os.environ.get("PROVIDER_URL")
    return create_agent(ChatOpenAI(model="scripted", base_url=url, api_key="none"), [look_up, remember], **options)


@flow
def agent():
    return build_agent(context_schema=Context, store=InMemoryStore())


@flow
def nested():
    class Chat(BaseModel):
        messages: Annotated[list[AnyMessage], operator.add] = []

    inner = build_agent()

    async def ask(state):
        return {"messages": (await inner.ainvoke({"messages": state.messages}))["messages"][-1:]}

    return build_single_node_graph(ask, Chat)


@flow
def echo_context():
    async def node(state, runtime):
        await call_external_service(
            "echo-context", "node", Job(tag=f"{state['value']}/node", value=asdict(runtime.context))
        )
        return {"value": [asdict(runtime.context), await run_flow("child", {})]}

    return build_single_node_graph(node, context_schema=Context)


@flow
def child():
    class Seats(TypedDict):
        caller: str
        seats: int

    return build_single_node_graph(lambda state, runtime: {"value": runtime.context}, context_schema=Seats)


@flow
def schemaless():
    return build_single_node_graph(lambda state, runtime: {"value": runtime.context})


@flow
def signal_wait():
    class Log(TypedDict, total=False):
        value: Any
        log: Annotated[
            list, DeltaChannel(lambda current, writes: [*current, *(item for write in writes for item in write)])
        ]

    async def node(state):
        return {"log": [await wait_for("go", str)]}

    return build_single_node_graph(node, Log)


@flow
def custom_frames():
    async def node(state, runtime):
        count, size = state["value"]
        for number in range(count):
            runtime.stream_writer([number, "x" * size])
        return {"value": AIMessage("done", id="done")}

    return build_single_node_graph(node)


@flow
def store_operations():
    async def node(state, runtime):
        results = []
        for method, namespace, options in state["value"]:
            if method == "visit":
                await call_external_service("store-operations", "node", Job(tag=namespace))
                continue
            result = await getattr(runtime.store, method)(tuple(namespace), **options)
            results.append(sorted(item.key for item in result) if method == "asearch" else result and result.value)
        return {"value": results}

    return build_single_node_graph(node)

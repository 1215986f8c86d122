"""Agents and synchronous nodes, written as a LangChain user would. Each model is built at import time."""

import asyncio
import contextlib
import operator
import threading
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from kit import Job, call_external_service, flow, pay, pay_approved, work
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import RetryPolicy

from recibo import (
    Approval,
    Effect,
    Policy,
    ask,
    blocking,
    capability_tool,
    chat_model,
    delegate,
    effect_tool,
    governed,
    model_access,
    perform,
    record,
    run_flow,
    sleep,
    wait_for,
)

model = chat_model()
short_expiry_payment = Effect(
    "pay-approved", Job, pay.output.value_type, approval=Approval(roles=["officer"], expires=0.2)
)


@tool
def pay_with_sync_tool(tag: str) -> str:
    """A plain tool."""
    return blocking(perform(pay_approved, Job(tag=tag))).tag


TOOLS = [
    *(effect_tool(pay), effect_tool(pay_approved), capability_tool(work), pay_with_sync_tool),
    effect_tool(short_expiry_payment, name="pay-soon"),
    effect_tool(pay, name="pay-once", key=lambda job: job.tag),
]


class State(TypedDict, total=False):
    tag: str
    engine: str
    log: Annotated[list[Any], operator.add]


def build_single_node_graph(node, **options):
    return StateGraph(State).add_node("node", node, **options).add_edge(START, "node")


@flow
def agent():
    return create_agent(model, TOOLS)


@flow
def react():
    def call_model(state):
        return {"messages": [model.bind_tools(TOOLS).invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(call_model).add_node("tools", ToolNode(TOOLS, handle_tool_errors=True))
    return (
        graph.add_edge(START, "call_model")
        .add_conditional_edges("call_model", tools_condition)
        .add_edge("tools", "call_model")
    )


@flow
def restricted():
    inner = create_agent(model, TOOLS)

    async def node(state):
        with governed(policies=[Policy(allow=["work"])]):
            return await inner.ainvoke(state)

    return StateGraph(MessagesState).add_node(node).add_edge(START, "node")


@flow
def one_node():
    async def node(state):
        reply = await model.bind_tools(TOOLS).ainvoke(state["tag"])
        return {"log": [(await TOOLS[0].ainvoke(reply.tool_calls[0])).content]}

    return build_single_node_graph(node)


async def invoke_model(state):
    return {"log": [(await chat_model(state.get("engine")).ainvoke(state["tag"])).content]}


@flow
def model_reply():
    return build_single_node_graph(invoke_model)


@flow
def budgeted_parent():
    async def node(state):
        await invoke_model(state)
        return await run_flow("model-reply", {"tag": state["tag"]})

    return build_single_node_graph(node)


@flow
def model_stream():
    async def node(state):
        chunks = []
        async for chunk in model.astream(state["tag"]):
            chunks.append(chunk.content)
            if chunk.content and chunk.content == "".join(chunks):
                await call_external_service("first", "node", Job(tag=state["tag"]))
        return {"log": [text for text in chunks if text]}

    return build_single_node_graph(node)


def parse_reply(state):
    return {"log": [int(model.invoke(state["tag"]).content)]}


@flow
def parse_once():
    return build_single_node_graph(parse_reply)


@flow
def parse_with_retry():
    return build_single_node_graph(
        parse_reply, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False, retry_on=ValueError)
    )


@flow
def raw_model_access():
    async def node(state):
        access = await model_access()
        await call_external_service(
            "token", "node", Job(tag=state["tag"], value=[access.base_url, access.api_key, access.name])
        )
        await wait_for("go", bool)
        return {"log": []}

    return build_single_node_graph(node)


@flow
def every_call():
    def node(state):
        job = Job(tag=state["tag"], value=str(blocking(record("id", uuid4))))
        log = [blocking(record("reply", lambda: model.invoke(job.tag).content))]
        log += [blocking(delegate(work, job)).tag, blocking(perform(pay, job)).tag, blocking(sleep(0.01))]
        log += [blocking(ask("How many?", int)), blocking(wait_for("go", str))]
        return {"log": log + blocking(run_flow("model-reply", {"tag": job.tag}))["log"]}

    return build_single_node_graph(node)


blocked_threads_by_tag = {}


@flow
def suppress_parking():
    def node(state):
        blocked_threads_by_tag[state["tag"]] = threading.current_thread().name
        try:
            with contextlib.suppress(BaseException):
                blocking(ask("Go on?", bool))
            return {"log": [blocking(perform(pay, Job(tag=state["tag"]))).tag]}
        finally:
            del blocked_threads_by_tag[state["tag"]]

    return build_single_node_graph(node)


@flow
def list_blocked_threads():
    return build_single_node_graph(lambda state: {"log": list(blocked_threads_by_tag)})


@flow
def retried():
    failed_tags = set()

    def node(state):
        payment = blocking(perform(pay, Job(tag=state["tag"], value=model.invoke(state["tag"]).content)))
        if state["tag"] not in failed_tags:
            failed_tags.add(state["tag"])
            raise ConnectionError
        return {"log": [payment.value]}

    return build_single_node_graph(node, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False))


def perform_payment(state):
    return {"log": [blocking(perform(pay, Job(tag=state["tag"]))).tag]}


payment_graph = build_single_node_graph(perform_payment).compile()


@flow
def nested():
    return build_single_node_graph(lambda state: blocking(payment_graph.ainvoke({"tag": state["tag"]})))


@flow
def usage_errors():
    def omit_blocking(state):
        perform(pay, Job(tag=state["tag"]))

    async def omit_await(state):
        perform(pay, Job(tag=state["tag"]))

    async def block_event_loop(state):
        perform_payment(state)

    async def invoke_model_on_event_loop(state):
        model.invoke(state["tag"])

    def run_own_event_loop(state):
        asyncio.run(perform(pay, Job(tag=state["tag"])))

    def invoke_graph_synchronously(state):
        payment_graph.invoke(state)

    async def store_token_in_state(state):
        return {"log": [await model_access()]}

    graph = StateGraph(State).add_conditional_edges(START, lambda state: state["engine"])
    for node in (
        omit_blocking,
        omit_await,
        block_event_loop,
        invoke_model_on_event_loop,
        run_own_event_loop,
        invoke_graph_synchronously,
    ):
        graph.add_node(node)
    return graph.add_node(store_token_in_state)

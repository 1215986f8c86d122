import asyncio
from typing import Any, TypedDict

from kit import Job, call_external_service, flow, pay, work
from langgraph.graph import START, StateGraph

from recibo import delegate, perform, run_flow, wait_for


class State(TypedDict, total=False):
    tag: str
    document: str
    size: int


def build_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


async def measure_document(tag, document):
    """Do non-durable work, which a test can block and which prevents a park."""
    await call_external_service("node", "node", Job(tag=tag))
    return {"document": "", "size": len(document)}


@flow
def measures():
    async def node(state):
        return await measure_document(state["tag"], state["document"])

    return build_graph(node)


@flow
def measures_after_signal():
    async def node(state):
        await wait_for("go", Any)
        return await measure_document(state["tag"], state["document"])

    return build_graph(node)


@flow
def measures_result():
    async def node(state):
        return await measure_document(state["tag"], (await delegate(work, Job(tag=state["tag"]))).value)

    return build_graph(node)


@flow
def keeps():
    return build_graph(lambda state: {"size": len(state["document"])})


@flow
def parent():
    async def node(state):
        return await run_flow("measures", state, State)

    return build_graph(node)


@flow
def resident_parent():
    async def node(state):
        child = asyncio.ensure_future(run_flow("measures", state, State))
        while not child.done():  # This loop is non-durable work, so the execution is not parked.
            await asyncio.sleep(0.05)
        return child.result()

    return build_graph(node)


@flow
def resident_waiter():
    async def node(state):
        signal = asyncio.ensure_future(wait_for("go", Any))
        while not signal.done():
            await asyncio.sleep(0.05)
        return {"size": len(state["document"])}

    return build_graph(node)


@flow
def keeps_and_calls():
    async def node(state):
        return {"size": (await measure_document(state["tag"], state["document"]))["size"]}

    return build_graph(node)


@flow
def pays():
    async def node(state):
        done = await perform(pay, Job(tag=state["tag"], value=state["document"]))
        return {"document": "", "size": len(done.value)}

    return build_graph(node)

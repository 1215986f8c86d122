import asyncio
from typing import Any, TypedDict

from kit import Job, flow, pay, pay_approved
from langgraph.config import get_store
from langgraph.graph import START, StateGraph

from recibo import ask, get_tenant, perform, run_flow, wait_for


class State(TypedDict, total=False):
    tag: str
    value: Any


def build_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


@flow
def echo():
    return build_graph(lambda state: {})


@flow
def waits():
    async def node(state):
        await asyncio.gather(
            ask(state["tag"], Any, roles=["starter"]), perform(pay_approved, Job(tag=state["tag"])), wait_for("go", Any)
        )
        return {}

    return build_graph(node)


@flow
def parent():
    async def node(state):
        return {"value": await run_flow("echo", state)}

    return build_graph(node)


@flow
def supervisor():
    async def node(state):
        return {"value": await run_flow("waits", state, labels=state.get("value"))}

    return build_graph(node)


@flow
def pays():
    async def node(state):
        return {"value": (await perform(pay, Job(tag=state["tag"]), key=state["tag"])).serial}

    return build_graph(node)


@flow
def remembers():
    async def node(state):
        store, namespace = get_store(), ("notes", state["tag"])
        earlier_item = await store.aget(namespace, "last")
        await store.aput(namespace, "last", {"text": state["value"]})
        return {
            "value": {
                "earlier": earlier_item and earlier_item.value["text"],
                "items": [[*item.namespace, item.value["text"]] for item in await store.asearch((), limit=1)],
                "matches": len(await store.asearch((), filter={"text": "acme"})),
                "namespaces": await store.alist_namespaces(max_depth=1),
                "by_suffix": await store.alist_namespaces(suffix=("*", *namespace)),
            }
        }

    return build_graph(node)


@flow
def shares_thread():
    subgraph = build_graph(lambda state: {}).compile(checkpointer=True)

    async def node(state, config):
        config = config | {"configurable": config["configurable"] | {"thread_id": state["tag"]}}
        return {"value": [get_tenant(), await subgraph.ainvoke(state["value"], config)]}

    return build_graph(node)

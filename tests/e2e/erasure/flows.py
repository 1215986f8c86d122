"""A flow that copies its input's text to every kind of storage, and a flow that starts children."""

import asyncio
from typing import Any, TypedDict

import aiohttp
from kit import flow
from langgraph.graph import START, StateGraph

from recibo import model_access, run_flow


class State(TypedDict, total=False):
    text: str
    thread: str
    item: str
    children: list[dict[str, Any]]
    notes: list[str]


def build_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


def copy_text(state):
    return {"notes": [state["text"]]}


per_task_subgraph = build_graph(copy_text).compile()
persistent_subgraph = build_graph(copy_text).compile(checkpointer=True)


@flow
def storing():
    async def node(state, config, runtime):
        text = state["text"]
        if "thread" in state:
            configurable = config["configurable"] | {"thread_id": state["thread"]}
            await per_task_subgraph.ainvoke({"text": text}, config | {"configurable": configurable})
        if "item" in state:
            await runtime.store.aput(("notes",), state["item"], {"text": text})
        await asyncio.gather(*(run_flow("storing", child) for child in state.get("children", ())))
        return await per_task_subgraph.ainvoke({"text": text})

    return build_graph(node)


@flow
def modelling():
    async def request_completion(state):
        model = await model_access()
        body = {"model": model.name, "messages": [{"role": "user", "content": state["text"]}]}
        headers = {"Authorization": f"Bearer {model.api_key}"}
        async with aiohttp.request(
            "POST", f"{model.base_url}/chat/completions", json=body, headers=headers
        ) as response:
            response.raise_for_status()
        return {}

    async def start_child(state):
        return await run_flow("storing", state)

    graph = StateGraph(State).add_sequence([request_completion, ("subgraph", persistent_subgraph), start_child])
    return graph.add_edge(START, "request_completion")

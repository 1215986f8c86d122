import asyncio
from typing import Any, TypedDict

import kit
from kit import Job, call_external_service, flow, work
from langgraph.graph import START, StateGraph

from recibo import delegate, perform


class State(TypedDict, total=False):
    tag: str
    name: str
    value: Any
    count: int
    result: Any


def make_call(name, job):
    return delegate(work, job) if name == "work" else perform(getattr(kit, name.replace("-", "_")), job)


def build_sequential_graph(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)


@flow
def one_call():
    async def call_node(state):
        await call_external_service("node", "node", Job(tag=f"{state['tag']}/node"))
        return {"result": await make_call(state["name"], Job(tag=state["tag"], value=state.get("value")))}

    return build_sequential_graph(call_node)


@flow
def work_then_pay():
    async def first(state):
        return {"value": (await make_call("work", Job(tag=state["tag"], value=state.get("value")))).value}

    async def second(state):
        return {
            "result": await make_call(state.get("name", "pay"), Job(tag=f"{state['tag']}/pay", value=state["value"]))
        }

    return build_sequential_graph(first, second)


@flow
def fan_out():
    async def call_node(state):
        jobs = [Job(tag=f"{state['tag']}/{number}", value=number) for number in range(state["count"])]
        return {
            "result": sum(result.value for result in await asyncio.gather(*[make_call("work", job) for job in jobs]))
        }

    return build_sequential_graph(call_node)

"""The graphs and the handler that `v2_full.sql` needs in addition to format 1's. Nodes and calls must not change."""

import hashlib
from dataclasses import dataclass

from flows import Refund, State, build_sequence, pay_for, refund
from kit import Job, flow, pay
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from recibo import Capability, delegate, get_tenant, perform, specialist, wait_for

clerk = Capability("clerk", str, str)


@specialist(clerk)
async def handle_clerk(tag, ctx):
    await perform(pay, Job(tag=f"{tag}/first"))
    return (await perform(refund, Refund(tag=f"{tag}/call"))).tag


@flow
def nested_call():
    async def delegate_to_clerk(state):
        return {"result": await delegate(clerk, state["tag"])}

    return build_sequence(delegate_to_clerk)


def build_document(tag):
    """Return 13 KB of text, which is large enough to be stored as payload blocks."""
    return "\n".join(hashlib.sha256(f"{tag}/{index}".encode()).hexdigest() for index in range(200))


@flow
def blocks():
    async def store_document(state):
        return {"log": [build_document(state["tag"])]}

    async def compare_documents(state):
        [document] = state["log"]
        done = await perform(pay, Job(tag=f"{state['tag']}/first", value=document))
        await wait_for("go", str)
        return {"result": document == done.value == build_document(state["tag"])}

    return build_sequence(store_document, compare_documents)


@flow
def tenant():
    async def read_tenant(state, runtime):
        # An execution without a tenant has applied another input under this business key.
        await pay_for(state, "first", key="signal")
        if not await runtime.store.aget(("settings",), "owner"):
            await runtime.store.aput(("settings",), "owner", {"name": get_tenant()})
        await wait_for("go", str)
        return {"result": [get_tenant(), (await runtime.store.aget(("settings",), "owner")).value]}

    return build_sequence(read_tenant)


@dataclass
class Greeting:
    greeting: str


@flow
def thread():
    async def reply(state, runtime):
        await perform(pay, Job(tag="thread/first"))
        answer = interrupt("Continue?")
        await perform(pay, Job(tag="thread/last"))
        item = await runtime.store.aget(("profiles", "ana"), "language")
        return {"messages": [("ai", f"{runtime.context.greeting} {answer} {item.value['code']}")]}

    return StateGraph(MessagesState, Greeting).add_node(reply).add_edge(START, "reply")


@flow
def scheduled():
    def greet(state, runtime):
        return {"result": f"{runtime.context.greeting} {state['tag']}"}

    return StateGraph(State, Greeting).add_node(greet).add_edge(START, "greet")

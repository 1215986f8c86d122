"""The flows and workers of the direct dispatch and eager start tests."""

import operator
from typing import Annotated, Any, TypedDict

import kit
from kit import Done, Job, call_external_service, flow
from langgraph.config import get_store
from langgraph.graph import END, START, StateGraph

from recibo import Approval, Capability, Effect, delegate, effect, perform, specialist

CONTRACTS = {
    "work": kit.work,
    "one-slot": Capability("one-slot", Job, Done),
    "short-timeout": Capability("short-timeout", Job, Done, timeout=4, backoff=0.05),
    "rate-limited": Capability("rate-limited", Job, Done),
    "pay": kit.pay,
    "pay-again": kit.pay_again,
    "pay-approved": Effect("pay-approved", Job, Done, idempotent=True, approval=Approval(roles=["officer"])),
    # The graph's copies of these two contracts allow direct dispatch, and their workers' contracts don't.
    "outdated-pay": Effect("pay", Job, Done, idempotent=True),
    "outdated-pay-approved": Effect("pay-approved", Job, Done, idempotent=True),
}


def create_handler(name, action):
    async def handle(job, ctx):
        return await call_external_service(name, action, job, ctx)

    return handle


handle_work, handle_pay, handle_pay_again = kit.handle_work, kit.handle_pay, kit.handle_pay_again
handle_one_slot = specialist(CONTRACTS["one-slot"])(create_handler("one-slot", "work"))
handle_short_timeout = specialist(CONTRACTS["short-timeout"])(create_handler("short-timeout", "work"))
handle_rate_limited = specialist(CONTRACTS["rate-limited"])(create_handler("rate-limited", "work"))
handle_pay_approved = effect(CONTRACTS["pay-approved"])(create_handler("pay-approved", "apply_once"))


class State(TypedDict, total=False):
    tag: str
    names: list[str]
    value: Any
    results: Annotated[list[Any], operator.add]


async def make_next_call(state):
    """Make the next call of `names` with the tag `TAG/INDEX`. Its input has the previous result's serial."""
    results = state["results"]
    name = state["names"][len(results)]
    job = Job(tag=f"{state['tag']}/{len(results)}", value=results[-1]["serial"] if results else None)
    if name == "keyed":
        result = await perform(kit.pay_again, job, key=job.tag)
    else:
        result = await (perform if isinstance(CONTRACTS[name], Effect) else delegate)(CONTRACTS[name], job)
    return {"results": [result.model_dump()]}


@flow
def chain():
    graph = StateGraph(State).add_node("call", make_next_call).add_edge(START, "call")
    return graph.add_conditional_edges(
        "call", lambda state: "call" if len(state["results"]) < len(state["names"]) else END, ["call", END]
    )


@flow
def four_nodes():
    nodes = [(f"step{index}", make_next_call) for index in range(4)]
    return StateGraph(State).add_sequence(nodes).add_edge(START, "step0")


@flow
def store_result():
    async def call_and_store(state):
        update = await make_next_call(state)
        await get_store().aput(("results",), state["tag"], {"serial": update["results"][0]["serial"]})
        return update

    return StateGraph(State).add_node(call_and_store).add_edge(START, "call_and_store")


@flow
def no_call():
    async def report_run(state):
        await call_external_service("node", "node", Job(tag=state["tag"]))
        return {"results": [state["tag"]]}

    return StateGraph(State).add_node(report_run).add_edge(START, "report_run")

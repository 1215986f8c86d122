"""Flows that execute the steps listed in their input, and the handlers that only these tests use."""

import asyncio
import operator
from decimal import Decimal
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from kit import Done, Job, call_external_service, flow, pay, work
from langgraph.graph import END, START, StateGraph

from recibo import Applied, Approval, CallFailed, Capability, Effect, delegate, effect, perform, run_flow, specialist
from recibo import wait_for as wait_for_signal

APPROVAL_RULE = {"roles": ["officer"], "count": 2, "threshold": ("value", 100), "editable": ["value"]}
APPROVAL_RULE |= {"escalate_after": "1h", "escalate_to": ["operator"], "expires": "2h"}
give_back = Effect("give-back", Applied[Job, Done], Done, backoff=0.05)
limited = Capability("limited", Job, Done, backoff=0.05)


@effect(give_back)
async def handle_give_back(applied, ctx):
    return await call_external_service(
        "give-back", "apply", Job(tag=f"{applied.input.tag}-undo", value=applied.output.serial), ctx
    )


@effect(Effect("pay-ruled", Job, Done, approval=Approval(**APPROVAL_RULE)))
async def handle_pay_ruled(job, ctx):
    return await call_external_service("pay-ruled", "apply", job, ctx)


@specialist(limited)
async def handle_limited(job, ctx):
    return await call_external_service("limited", "work", job, ctx)


async def handle_sink_event(event):
    if tag := event.labels.get("sink_tag"):
        await call_external_service("sink", "work", Job(tag=tag, value=event.model_dump(mode="json")))


class DecimalJob(Job):
    value: Decimal


class State(TypedDict, total=False):
    steps: list[dict[str, Any]]
    results: Annotated[list[Any], operator.add]


async def execute_action(do, tag=None, value=None, key=None, undo=False, rule=None, steps=(), labels=None):
    job = Job(tag=tag or "", value=value)
    match do:
        case "wait":
            return await wait_for_signal("go", Any)
        case "raise":
            raise RuntimeError("The node raised.")
        case "child":
            return (await run_flow("steps", {"steps": steps}, labels=labels))["results"]
        case "random-child":
            return await run_flow("steps", {"steps": [*steps, {"do": "echo", "value": uuid4().hex}]})
        case "together":
            return await asyncio.gather(*map(execute_step, steps))
        case "echo":
            return value
        case "work" | "limited":
            return (await delegate(work if do == "work" else limited, job)).serial
        case "pay-if-told" if not await wait_for_signal("go", bool):
            return None
        case "pay-what-work-says":
            job = Job(tag=tag, value=(await delegate(work, Job(tag=f"{tag}-work"))).serial)
        case "pay-decimal":
            applied = await perform(pay, Job(tag=tag, value=Decimal(value)), key=key, with_input=True)
            return [applied.output.serial, applied.reused]
        case "pay-told-decimal":
            job = DecimalJob(tag=tag, value=await wait_for_signal("go", str))
            return (await perform(Effect("pay", DecimalJob, Done), job)).serial
        case "pay-ruled":
            effect_with_approval = Effect(do, Job, Done, approval=Approval(**APPROVAL_RULE | (rule or {})))
            applied = await perform(effect_with_approval, job, key=key, with_input=True)
            return [applied.input.value, applied.output.value]
    return (await perform(pay, job, key=key, undo=give_back if undo else None)).serial


async def execute_step(step):
    try:
        return await execute_action(**{name: value for name, value in step.items() if name != "catch"})
    except CallFailed as error:
        if not step.get("catch"):
            raise
        return error.category


@flow
def steps():
    """Build a graph that writes one checkpoint for each step."""

    async def node(state):
        return {"results": [await execute_step(state["steps"][len(state["results"])])]}

    def select_next_node(state):
        return END if len(state["results"]) >= len(state["steps"]) else "node"

    graph = StateGraph(State).add_node("node", node)
    return graph.add_conditional_edges(START, select_next_node, ["node", END]).add_conditional_edges(
        "node", select_next_node, ["node", END]
    )


@flow
def endless():
    async def node(state):
        return await run_flow("endless", {})

    return StateGraph(State).add_node("node", node).add_edge(START, "node")

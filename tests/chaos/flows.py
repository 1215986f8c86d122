"""The workspace of a chaos run. Each call's input has the previous result's serial, so a changed result is detected."""

import asyncio
import itertools
import operator
import os
import uuid
from contextlib import suppress
from typing import Annotated, Any, TypedDict

import aiohttp
from kit import Done, Job, call_external_service, flow
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from recibo import (
    Applied,
    Approval,
    CallFailed,
    Capability,
    Effect,
    NonRetryable,
    delegate,
    effect,
    perform,
    record,
    run_flow,
    sleep,
    specialist,
    wait_for,
)

# No sequence of faults exhausts 50 attempts, so every execution has exactly one correct outcome.
work = Capability("work", Job, Done, attempts=50)
limited = Capability("limited", Job, Done, attempts=50)
undo = Effect("undo", Applied[Job, Done], Done, attempts=50)
EFFECTS = {
    "pay": Effect("pay", Job, Done, attempts=50),
    "pay-again": Effect("pay-again", Job, Done, attempts=50, idempotent=True),
    # No fault delays a request for longer than `timeout` plus `settles_within`, as `settles_within` requires.
    "pay-lookup": Effect("pay-lookup", Job, Done, attempts=50, timeout=10, settles_within=10),
    "pay-approved": Effect("pay-approved", Job, Done, attempts=50, approval=Approval(roles=["officer"])),
    "pay-quorum": Effect(
        "pay-quorum", Job, Done, attempts=50, approval=Approval(roles=["officer"], count=2, editable=["value"])
    ),
    "pay-throttled": Effect("pay-throttled", Job, Done, attempts=50),
}


def create_handler(name, action):
    async def handle(job, ctx):
        return await call_external_service(name, action, job, ctx)

    return handle


async def request_echo(text, model):
    """Send `text` to the gateways in round-robin order until one responds, and return the completion."""
    body = {"model": model.name, "messages": [{"role": "user", "content": text}]}
    headers = {"Authorization": f"Bearer {model.api_key}"}
    gateways = itertools.cycle(os.environ["GATEWAYS"].split())
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(3)) as session:
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with session.post(f"{next(gateways)}/v1/chat/completions", json=body) as response:
                    if response.status < 500:
                        return (await response.json())["choices"][0]["message"]["content"]
            await asyncio.sleep(0.2)


@specialist(work)
async def handle_work(job, ctx):
    if job.tag.endswith(("/c", "/join")) and await request_echo(job.tag, ctx.model) != job.tag:
        raise NonRetryable("The gateway returned another request's response.")
    return await call_external_service("work", "work", job, ctx)


handle_pay = effect(EFFECTS["pay"])(create_handler("pay", "apply"))
handle_pay_again = effect(EFFECTS["pay-again"])(create_handler("pay-again", "apply_once"))
handle_pay_lookup = effect(EFFECTS["pay-lookup"], lookup=create_handler("pay-lookup", "lookup"))(
    create_handler("pay-lookup", "apply")
)
handle_pay_approved = effect(EFFECTS["pay-approved"])(create_handler("pay-approved", "apply"))
handle_pay_quorum = effect(EFFECTS["pay-quorum"])(create_handler("pay-quorum", "apply"))
handle_pay_throttled = effect(EFFECTS["pay-throttled"])(create_handler("pay-throttled", "apply"))
handle_limited = specialist(limited)(create_handler("limited", "work"))


@effect(undo)
async def handle_undo(applied, ctx):
    return await call_external_service(
        "undo", "apply", Job(tag=f"{applied.input.tag}/undo", value=applied.output.serial), ctx
    )


class Order(TypedDict, total=False):
    tag: str
    effect: str
    width: int
    key: str
    ending: str
    specialist: str
    version: str
    last: Annotated[Any, lambda old, new: new]


class State(Order, total=False):
    results: Annotated[list[Any], operator.add]


def make_call(name, job):
    if name in EFFECTS:
        return perform(EFFECTS[name], job, undo=undo if job.tag.startswith("undoable") else None)
    return delegate(limited if name == "limited" else work, job)


def build_step(part, name=None):
    """Return a node that makes one call with the tag `TAG/part`, to `name` or else to the order's effect."""

    async def node(state):
        job = Job(tag=f"{state['tag']}/{part}", value=state.get("last"))
        try:
            result = await make_call(name or state["effect"], job)
        except CallFailed as failure:
            return {"results": [{"tag": job.tag, "failed": failure.category}]}
        return {"results": [result.model_dump() | {"after": job.value}], "last": result.serial}

    return node


def build_chain(*nodes):
    named = [(f"step{index}", node) for index, node in enumerate(nodes)]
    return StateGraph(State).add_sequence(named).add_edge(START, "step0")


@flow
def sequence():
    return build_chain(build_step("a", "work"), build_step("b", "work"), build_step("pay"))


@flow
def fan_out():
    branch = build_chain(build_step("work", "work"), build_step("pay")).compile()

    async def run_branch(state):
        return {"results": (await branch.ainvoke(state))["results"]}

    def create_sends(state):
        return [
            Send("branch", {"tag": f"{state['tag']}/{index}", "effect": state["effect"]})
            for index in range(state["width"])
        ]

    graph = StateGraph(State).add_node("branch", run_branch).add_node("join", build_step("join", "work"))
    return graph.add_conditional_edges(START, create_sends, ["branch"]).add_edge("branch", "join")


@flow
def subgraph():
    return build_chain(
        build_chain(build_step("a", "work"), build_step("pay"), build_step("b", "work")).compile(),
        build_step("c", "work"),
    )


@flow
def approval():
    return build_chain(build_step("a", "work"), build_step("pay", "pay-approved"), build_step("b", "work"))


@flow
def keyed():
    async def pay(state):
        result = await perform(EFFECTS[state["effect"]], Job(tag=f"{state['key']}/pay"), key=state["key"])
        return {"results": [result.model_dump() | {"after": None}]}

    return build_chain(build_step("a", "work"), pay)


@flow
def waiting():
    async def wait(state):
        await sleep(0.5)
        return {"last": [await wait_for("go", int), await wait_for("go", int)]}

    return build_chain(wait, build_step("pay"))


@flow
def nondeterministic():
    """Put a new id in the payment on each run. If the node is replayed, the nondeterminism check must stop it."""

    async def pay_then_wait(state):
        await asyncio.sleep(2)  # An orchestrator that is suspended here would pay on resuming, without fencing.
        update = await build_step("pay")(state | {"last": uuid.uuid4().hex})
        await wait_for("go", int)
        return update

    return build_chain(pay_then_wait)


@flow
def quorum():
    async def pay(state):
        job = Job(tag=f"{state['tag']}/pay", value=state["last"])
        try:
            applied = await perform(EFFECTS["pay-quorum"], job, with_input=True)
        except CallFailed as failure:
            return {"results": [{"tag": job.tag, "failed": failure.category}]}
        result = applied.output
        return {"results": [result.model_dump() | {"after": applied.input.value}], "last": result.serial}

    return build_chain(build_step("a", "work"), pay, build_step("b", "work"))


async def end_as_planned(state):
    match state["ending"]:
        case "fail":
            raise RuntimeError("As planned.")
        case "cancel" | "deadline":
            await wait_for("never", None)
        case "retry":  # The external service fails this call until the client is about to retry.
            await delegate(work, Job(tag=f"{state['tag']}/fragile"))


@flow
def saga():
    return build_chain(build_step("first"), build_step("second"), build_step("third"), end_as_planned)


@flow
def child():
    return build_chain(build_step("work", "work"), build_step("pay"), end_as_planned)


@flow
def parent():
    async def run_children(state):
        common_input = {"effect": state["effect"], "ending": state["ending"]}
        children = [
            run_flow("child", common_input | {"tag": f"{state['tag']}/{index}"}) for index in range(state["width"])
        ]
        return {"results": [item for output in await asyncio.gather(*children) for item in output["results"]]}

    return build_chain(run_children, build_step("join", "work"))


@flow
def batch():
    async def run_concurrently(state):
        outputs = await asyncio.gather(*(build_step(index)(state) for index in range(state["width"])))
        return {"results": [output["results"][0] for output in outputs]}

    return build_chain(run_concurrently)


@flow
def scheduled():
    async def generate_tag(state):
        return {"tag": await record("tag", lambda: f"scheduled-{uuid.uuid4().hex}")}

    return build_chain(generate_tag, build_step("a", "work"))


class Versions:
    """`moving.v3` is version 3 of a flow. An execution is moved after its payment, before that node ends."""

    def __getattr__(self, name):
        if not name.startswith("v"):
            raise AttributeError(name)

        async def pay_then_wait(state):
            update = await build_step("pay")(state)
            await wait_for("go", int)
            return update

        async def record_version(state):
            return {"version": name.removeprefix("v")}

        return (
            build_chain(pay_then_wait, build_step("b", "work")).add_node(name, record_version).add_edge("step1", name)
        )


moving = Versions()


@flow
def probe():
    async def report_orchestrator(state):
        await call_external_service("orchestrator", "node", Job(tag=f"{state['tag']}/node"))

    return build_chain(report_orchestrator, build_step("a", "work"), build_step("b", "work"))

"""A flow that runs the steps in its input, graphs with other topologies, and a fake bank for their effects."""

import asyncio
import operator
import uuid
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel

from recibo import (
    Approval,
    CallFailed,
    Capability,
    Effect,
    NotApplied,
    ask,
    delegate,
    effect,
    effect_tool,
    perform,
    record,
    run_flow,
    sleep,
    wait_for,
)


class Order(BaseModel):
    ref: str
    amount: int = 1


double = Capability("double", int, int)
measure = Capability("measure", str, str)
payer = Capability("payer", str, list[str])
pay = Effect("pay", Order, str)
pay_idempotent = Effect("pay-idempotent", Order, str, idempotent=True)
pay_with_lookup = Effect("pay-with-lookup", Order, str)
refund = Effect("refund", Order, str)
two_officer_approval = Approval(
    ["officer"], count=2, editable=["amount"], expires="3d", escalate_after="1d", escalate_to=["manager"]
)
wire = Effect("wire", Order, str, approval=two_officer_approval)
EFFECTS = {contract.name: contract for contract in (pay, pay_idempotent, pay_with_lookup, wire)}


async def pay_twice(ref, ctx):
    return [await perform(pay, Order(ref=ref)) for _ in range(2)]


class Bank:
    def __init__(self):
        self.log = []
        self.keys = {}
        self.failing_names = set()
        """The handler names and order refs for which an attempt fails."""

    def build_handlers(self):
        def look_up_result(order, ctx):
            return self.keys.get(ctx.idempotency_key)

        return {
            double: self._double,
            payer: pay_twice,
            measure: lambda text, ctx: text.upper(),
            **{contract: self._create_effect_handler(contract) for contract in (pay, pay_idempotent, refund, wire)},
            pay_with_lookup: effect(pay_with_lookup, lookup=look_up_result)(
                self._create_effect_handler(pay_with_lookup)
            ),
        }

    async def _double(self, number, ctx):
        ctx.progress(f"Doubling {number}")
        if "double" in self.failing_names:
            raise RuntimeError("simulated failure")
        return 2 * number

    def _create_effect_handler(self, contract):
        async def apply(order, ctx):
            if self.failing_names & {contract.name, order.ref}:
                raise NotApplied("refused", retry=False)
            if not (contract is pay_idempotent and ctx.idempotency_key in self.keys):
                self.log.append((contract.name, order.ref, order.amount))
            return self.keys.setdefault(ctx.idempotency_key, f"{contract.name}:{order.ref}:{order.amount}")

        return apply


async def run_step(operation, argument=None, options=None):
    options = options or {}
    if operation in EFFECTS:
        order = Order(ref=argument, amount=options.get("amount", 1))
        return await perform(
            EFFECTS[operation], order, key=options.get("key"), undo=refund if "undo" in options else None
        )
    match operation:
        case "double" | "measure":
            return await delegate(double if operation == "double" else measure, argument)
        case "wire-with-lax-rule":
            contract = Effect("wire", Order, str, approval=Approval(["officer"], editable=["amount", "ref"]))
            return await perform(contract, Order(ref=argument, amount=1))
        case "specialist":
            return await delegate(payer, argument)
        case "pay-as-tool":
            return await effect_tool(pay).ainvoke({"ref": argument})
        case "sleep":
            return await sleep(argument)
        case "wait":
            return await wait_for(argument, int, timeout=options.get("timeout"))
        case "ask":
            return await ask(argument, int, expires=options.get("expires"))
        case "record":
            return await record("id", lambda: uuid.uuid4().hex)
        case "child":
            return (await run_flow("steps", {"steps": argument}))["results"]
        case "together":
            return list(await asyncio.gather(*(run_step(*step) for step in argument)))
        case "race":
            tasks = [asyncio.create_task(run_step(*step)) for step in argument]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
        case "try":
            try:
                return await run_step(*argument)
            except CallFailed as error:
                return error.category
    raise RuntimeError(operation)


class State(TypedDict, total=False):
    steps: list[Any]
    results: Annotated[list[Any], operator.add]


def build_sequential_graph(*nodes, state=State):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__)


async def run_next_step(state):
    return {"results": [await run_step(*state["steps"][0])], "steps": state["steps"][1:]}


steps = build_sequential_graph(run_next_step).add_conditional_edges(
    "run_next_step", lambda state: "run_next_step" if state["steps"] else []
)
compiled_steps = steps.compile()


async def run_subgraph(state):
    subgraph_output = await compiled_steps.ainvoke({"steps": state["steps"]})
    return {"results": [subgraph_output["results"], interrupt("Sure?")]}


fan = StateGraph(State)
fan.add_conditional_edges(START, lambda state: [Send("run_branch", {"steps": [step]}) for step in state["steps"]])


async def run_branch(state):
    return {"results": [await run_step(*state["steps"][0])]}


fan.add_node(run_branch)


def reduce_log(log, writes):
    return [*log, *(item for write in writes for item in write)]


class Deltas(TypedDict):
    log: Annotated[list[int], DeltaChannel(reduce_log)]


async def double_one(state):
    return {"log": [await delegate(double, 1)]}


async def double_two(state):
    return {"log": [await delegate(double, 2)]}


async def double_sum(state):
    return {"log": [await delegate(double, sum(state["log"]))]}


def return_one(state):
    return {"results": [1]}


async def run_in_own_thread(state, config):
    config = config | {"configurable": config["configurable"] | {"thread_id": "own"}}
    return await build_sequential_graph(return_one).compile().ainvoke(state, config)


FLOWS = {
    "own-thread": build_sequential_graph(run_in_own_thread),
    "steps": steps,
    "nested": build_sequential_graph(run_subgraph),
    "fan": fan,
    "deltas": build_sequential_graph(double_one, double_two, double_sum, state=Deltas),
}

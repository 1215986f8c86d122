"""One graph, and rules for it that exist both as objects and by import path."""

import asyncio
import itertools
import operator
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph

from recibo import CallFailed, Capability, Effect, delegate, governed, perform, run_flow

shout = Capability("shout", str, str)
pay = Effect("pay", str, str)
_counter = itertools.count()


class State(TypedDict, total=False):
    calls: list[list[Any]]
    results: Annotated[list[Any], operator.add]


async def run_call(operation, value):
    try:
        if operation == "together":
            return await asyncio.gather(*(run_call(*call) for call in value))
        if operation == "child":
            return await run_flow("governed", {"calls": value})
        return await (delegate(shout, value) if operation == "shout" else perform(pay, value))
    except CallFailed as error:
        return f"{type(error).__name__}: {error.category}"


def build_governed_graph(**rules):
    async def node(state):
        with governed(**rules):
            return {"results": [await run_call(*call) for call in state["calls"]]}

    return StateGraph(State).add_node(node).add_edge(START, "node")


graph = build_governed_graph()


class Stamp:
    """Produces a different input on each invocation, so a replay is deterministic only if that input is recorded."""

    priority = 1

    def before_step(self, step):
        return f"{step.input} {step.node}-{next(_counter)}"

    async def after_step(self, step, output):
        return f"{output}!"


class Censor:
    def before_step(self, step):
        return step.input.replace("node", "at")

    def should_execute(self, step):
        return "secret" not in step.input

    def after_step(self, step, output):
        return f"<{output}>"

    def on_error(self, step, error):
        return f"fallback {next(_counter)}" if "recover" in step.input else None


def reject_exclamation(output):
    if "!" in output:
        raise ValueError("the output contains an exclamation mark")


class MisspelledHookInterceptor:
    def before_stp(self, step):
        return "redacted"

    def after_step(self, step, output):
        return None


class WrongTypeInterceptor:
    def before_step(self, step):
        return 7 if step.input == "before_step" else None

    def after_step(self, step, output):
        return 7

    def on_error(self, step, error):
        return 7

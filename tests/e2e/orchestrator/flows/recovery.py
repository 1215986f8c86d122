"""Flows for the tests that kill, stop or race the orchestrator."""

import asyncio
import dataclasses
import os
import signal
import uuid
from typing import Any

from flow_helpers import (
    build_payment_node,
    build_sequence,
    build_subgraph_node,
    delegate_work,
    perform_payment,
    reach_pause_point,
    send_node_request,
)
from kit import flow
from langgraph.func import task
from langgraph.graph import END, StateGraph

from recibo import Policy, ask, governed, record, wait_for


@flow
def work_then_pay():
    async def run_work(state):
        label = await delegate_work(state["tag"], "work")
        await reach_pause_point(state["tag"])
        return {"log": [label]}

    return build_sequence(run_work, build_payment_node("a"))


class RandomizingInterceptor:
    def before_step(self, step):
        return step.input.model_copy(update={"value": uuid.uuid4().hex})

    def after_step(self, step, output):
        return output.model_copy(update={"tag": uuid.uuid4().hex})


@flow
def intercepted():
    async def run_node(state):
        # A new process would reject the recorded output if it ran the validation again.
        first_process_policy = Policy(validation=lambda output: os.getpid() == state["value"])
        with governed(interceptors=[RandomizingInterceptor()], policies=[first_process_policy]):
            label = await perform_payment(state["tag"], "a", await delegate_work(state["tag"], "work"))
        await reach_pause_point(state["tag"])
        return {"log": [label]}

    return build_sequence(run_node)


@dataclasses.dataclass
class RequestContext:
    request_id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


@flow
def concurrent_values():
    async def record_after(label, iteration_count):
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        return await record("label", lambda: label)

    async def run_node(state, runtime):
        is_first_process = os.getpid() == state["value"]
        labels = await asyncio.gather(record_after("a", 100 * is_first_process), record_after("b", 50))
        tasks = [task(record_after)("slow", 2000), task(record_after)("fast", 0)]
        if is_first_process:
            await tasks[1]
        winner = await next(asyncio.as_completed(tasks))
        await asyncio.gather(*tasks)
        request_id = await record("request-id", lambda: runtime.context.request_id)
        await reach_pause_point(state["tag"])
        return {"log": [*labels, winner], "value": request_id == runtime.context.request_id}

    graph = StateGraph(build_sequence(run_node).state_schema, context_schema=RequestContext)
    return graph.add_sequence([("first", lambda state: None), run_node]).set_entry_point("first")


@flow
def single_question():
    async def run_node(state):
        return {"value": await ask("go?", str)}

    return build_sequence(run_node)


@flow
def random_delegation():
    async def run_node(state):
        await delegate_work(state["tag"], "work", str(uuid.uuid4()))

    return build_sequence(run_node)


@flow
def crashes_orchestrator():
    async def run_node(state):
        await record(uuid.uuid4().hex, dict)  # A new call in every run must not count as progress.
        await wait_for("go", Any)
        if await send_node_request(state["tag"], "end") == "kill":
            os.kill(os.getpid(), signal.SIGKILL)

    return build_sequence(run_node)


@flow
def subgraph_in_try_block():
    async def send_slow_request(state):
        await send_node_request(state["tag"], "slow")

    inner = build_subgraph_node(build_sequence(send_slow_request, build_payment_node("a")).compile())

    async def run_node(state):
        try:
            return await inner(state)
        except Exception:
            await send_node_request(state["tag"], "caught")
            return {"log": [await perform_payment(state["tag"], "undo")]}

    return build_sequence(run_node)


@flow
def polling_loop():
    async def run_step(state):
        await asyncio.sleep(0.02)
        return {"value": await send_node_request(state["tag"], "step")}

    return build_sequence(run_step).add_conditional_edges(
        "run_step", lambda state: END if state["value"] == "stop" else "run_step"
    )

"""Flows whose nodes could repeat an effect or receive a wrong result when they run again."""

import asyncio
import uuid
from typing import Any

from flow_helpers import (
    State,
    add_parallel_nodes,
    build_payment_node,
    build_sequence,
    build_subgraph_node,
    delegate_work,
    perform_payment,
    reach_pause_point,
    run_pause_node,
    send_node_request,
)
from kit import flow
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.errors import NodeError
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, Send, interrupt

from recibo import ask, record, sleep, wait_for

RETRY_POLICY = RetryPolicy(initial_interval=0.01, jitter=False, retry_on=RuntimeError)


async def send_flaky_request(state):
    await send_node_request(state["tag"], "flaky")


@task
async def pay_task(tag, label, value=None):
    return await perform_payment(tag, label, value)


@flow
def retry_inside_subgraph():
    return build_sequence(
        build_subgraph_node(build_sequence(build_payment_node("a"), send_flaky_request).compile()),
        retry_policy=RETRY_POLICY,
    )


@flow
def retry_after_subgraph():
    inner = build_subgraph_node(build_sequence(build_payment_node("a")).compile())

    async def run_node(state):
        result = await inner(state)
        await send_flaky_request(state)
        return result

    return build_sequence(run_node, retry_policy=RETRY_POLICY)


@flow
def retry_after_task():
    async def run_node(state):
        label = await pay_task(state["tag"], "a")
        await send_flaky_request(state)
        return {"log": [label]}

    return build_sequence(run_node, retry_policy=RETRY_POLICY)


@flow
def retry_of_subgraph_in_task():
    inner = task(build_subgraph_node(build_sequence(build_payment_node("a"), send_flaky_request).compile()))

    async def run_node(state):
        return await inner(state)

    return build_sequence(run_node, retry_policy=RETRY_POLICY)


def build_orphaning_graph(pay):
    """Return a graph whose first attempt fails while `pay` is blocked in `gather`, so `pay` overlaps the retry."""

    async def run_node(state):
        await asyncio.gather(pay(state), send_flaky_request(state))
        await send_node_request(state["tag"], "end")

    return build_sequence(run_node, retry_policy=RETRY_POLICY)


async def send_blocked_request(state):
    await send_node_request(state["tag"], "blocked")


BLOCKED_PAYMENT_SUBGRAPH = build_sequence(send_blocked_request, build_payment_node("a")).compile()


def build_blocked_payment_graph(pay):
    async def pay_when_unblocked(state):
        await send_blocked_request(state)
        await pay(state["tag"], "a")

    return build_orphaning_graph(pay_when_unblocked)


@flow
def orphaned_call():
    return build_blocked_payment_graph(perform_payment)


@flow
def orphaned_task():
    return build_blocked_payment_graph(pay_task)


@flow
def orphaned_invocation():
    return build_blocked_payment_graph(lambda tag, label: BLOCKED_PAYMENT_SUBGRAPH.ainvoke({"tag": tag}))


@flow
def orphaned_subgraph():
    return build_orphaning_graph(build_subgraph_node(BLOCKED_PAYMENT_SUBGRAPH))


@flow
def orphaned_subgraph_in_task():
    return build_orphaning_graph(task(build_subgraph_node(BLOCKED_PAYMENT_SUBGRAPH)))


async def pay_value(state):
    return {"log": [await perform_payment(state["tag"], state["value"])]}


def build_reordering_graph(start):
    """Return a graph that calls `start` for two labels, in the order that the external service returns."""

    async def run_node(state):
        order = await send_node_request(state["tag"], "order")
        futures = {label: asyncio.ensure_future(start(state["tag"], label)) for label in order}
        results = [await futures[label] for label in "ab"]
        await wait_for("go", Any)
        return {"log": results}

    return build_sequence(run_node)


@flow
def reordered_subgraphs():
    inner = build_sequence(pay_value).compile()

    async def start(tag, label):
        return (await inner.ainvoke({"tag": tag, "value": label}))["log"][0]

    return build_reordering_graph(start)


@flow
def reordered_tasks():
    return build_reordering_graph(pay_task)


@flow
def unsaved_separate_thread():
    return build_sequence(
        build_subgraph_node(
            build_sequence(build_payment_node("a")).compile(), config={"configurable": {"thread_id": "separate"}}
        )
    )


@flow
def unsaved_until_exit():
    return build_sequence(build_subgraph_node(build_sequence(build_payment_node("a")).compile(), durability="exit"))


@flow
def unsaved_no_checkpointer():
    return build_sequence(("inner", build_sequence(build_payment_node("a")).compile(checkpointer=False)))


@flow
def unsaved_without_calls():
    inner = build_sequence(("plain", lambda state: {"log": ["a"]}))
    separate_thread_node = build_subgraph_node(inner.compile(), config={"configurable": {"thread_id": "separate"}})
    return build_sequence(("first", separate_thread_node), build_subgraph_node(inner.compile(checkpointer=False)))


@flow
def stateful_subgraph():
    async def log_turn_and_pay(state):
        return {"log": [state["tag"][-1], await perform_payment(state["tag"], "a")]}

    inner = build_sequence(log_turn_and_pay).compile(checkpointer=True)

    async def run_node(state):
        await reach_pause_point(state["tag"])
        return {"value": (await inner.ainvoke({"tag": state["tag"]}))["log"]}

    return build_sequence(run_node)


@flow
def concurrent_stateful_subgraph():
    graph = StateGraph(State).add_node("inner", build_sequence(run_pause_node).compile(checkpointer=True))
    return graph.add_conditional_edges(START, lambda state: [Send("inner", state)] * 2)


@flow
def suppresses_cancellation():
    async def suppress_cancellation(state):
        try:
            await wait_for("go", Any)
        except BaseException:
            return {"log": ["cancelled"]}
        return {"log": ["resumed"]}

    async def send_later_request(state):
        await send_node_request(state["tag"], "after")

    return build_sequence(
        build_subgraph_node(
            build_sequence(suppress_cancellation, send_later_request, build_payment_node("a")).compile()
        ),
        build_payment_node("b"),
    )


@flow
def finished_beside_waiting():
    async def send_sibling_request(state):
        await send_node_request(state["tag"], "finishes")

    return add_parallel_nodes(StateGraph(State), send_sibling_request, run_pause_node)


@flow
def busy_beside_waiting():
    async def send_busy_request(state):
        await send_node_request(state["tag"], "busy")

    async def ask_question(state):
        await ask("go?", str)

    return add_parallel_nodes(StateGraph(State), send_busy_request, ask_question)


@flow
def partial_join():
    async def run_slow_work(state):
        await delegate_work(state["tag"], "slow")

    graph = (
        StateGraph(State)
        .add_node("quick", lambda state: None)
        .add_node("slow", run_slow_work)
        .add_node(build_payment_node("joined"))
    )
    graph.add_node(build_payment_node("deferred"), defer=True).add_edge("quick", "deferred").add_edge(
        ["quick", "slow"], "joined"
    )
    graph.add_node("before", lambda state: None).add_edge("before", "slow")
    return graph.add_conditional_edges(START, lambda state: state["value"])


@flow
def infinite_loop():
    async def run_step(state):
        await send_node_request(state["tag"], "step")
        await reach_pause_point(state["tag"])

    return build_sequence(run_step).add_edge("run_step", "run_step").compile().with_config(recursion_limit=4)


@flow
def semaphore():
    async def run_node(state):
        lock = asyncio.Semaphore(1)

        async def pay_and_ask(label):
            async with lock:
                await perform_payment(state["tag"], label)
                await ask(label, str)

        await asyncio.gather(*map(pay_and_ask, await send_node_request(state["tag"], "order")))

    return build_sequence(run_node)


@flow
def retried_tool():
    @tool
    async def pay_and_post(tag: str) -> str:
        """Pay, and then post the journal entry."""
        label = await perform_payment(tag, "a")
        await send_node_request(tag, "post")
        return label

    tool_node = ToolNode([pay_and_post], awrap_tool_call=ToolRetryMiddleware(initial_delay=0).awrap_tool_call)

    async def run_node(state):
        tool_call = {"type": "tool_call", "name": "pay_and_post", "id": "call-1", "args": {"tag": state["tag"]}}
        return {"log": [(await tool_node.ainvoke([tool_call]))["messages"][0].content]}

    return build_sequence(run_node)


@flow
def loop_around_subgraph():
    subgraph = build_sequence(build_payment_node("a"), run_pause_node).compile()

    async def run_node(state):
        for _ in range(2):
            await subgraph.ainvoke({"tag": state["tag"]})
        await send_node_request(state["tag"], "end")

    return build_sequence(run_node)


# The nondeterminism check. These flows pay with a value from the external service, which the test changes between runs.


async def pay_with_value(state):
    await perform_payment(state["tag"], "a", state["value"])


PAYMENT_SUBGRAPH = build_sequence(pay_with_value).compile()
NESTED_PAYMENT_SUBGRAPH = build_sequence(("inner", PAYMENT_SUBGRAPH), ("more", lambda state: None)).compile()


def build_nondeterministic_graph(pay):
    async def run_node(state):
        if value := await send_node_request(state["tag"], "value"):
            await pay(state["tag"], value)
        await wait_for("go", Any)

    return build_sequence(run_node)


@flow
def nondeterministic_node():
    return build_nondeterministic_graph(lambda tag, value: perform_payment(tag, "a", value))


@flow
def nondeterministic_subgraph():
    return build_nondeterministic_graph(lambda tag, value: PAYMENT_SUBGRAPH.ainvoke({"tag": tag, "value": value}))


@flow
def nondeterministic_nested_subgraph():
    return build_nondeterministic_graph(
        lambda tag, value: NESTED_PAYMENT_SUBGRAPH.ainvoke({"tag": tag, "value": value})
    )


@flow
def nondeterministic_task():
    return build_nondeterministic_graph(lambda tag, value: pay_task(tag, "a", value))


@flow
def nondeterministic_unfinished_task():
    @task
    async def pay_and_wait(tag, value):
        await perform_payment(tag, "a", value)
        await wait_for("go", Any)

    async def run_node(state):
        await pay_and_wait(state["tag"], await send_node_request(state["tag"], "value"))

    return build_sequence(run_node)


@flow
def random_before_interrupt():
    async def run_node(state):
        await perform_payment(state["tag"], "a", str(uuid.uuid4()))
        interrupt("go?")

    return build_sequence(run_node)


@flow
def random_under_retry():
    async def run_node(state):
        await perform_payment(state["tag"], "a", str(uuid.uuid4()))
        raise RuntimeError

    return build_sequence(run_node, retry_policy=RETRY_POLICY)


@flow
def random_before_rejected_write():
    async def run_node(state):
        await perform_payment(state["tag"], "a", str(uuid.uuid4()))
        return {"value": object()}

    return build_sequence(run_node)


@flow
def random_question():
    async def run_node(state):
        await ask(str(uuid.uuid4()), str)

    return build_sequence(run_node)


def generate_random_input():
    return {"value": str(uuid.uuid4())}


@flow
def random_subgraph_question():
    inner = build_sequence(("ask_question", lambda state: {"log": [interrupt("go?")]})).compile()

    async def run_node(state):
        await inner.ainvoke(generate_random_input())

    return build_sequence(run_node)


@flow
def random_sync_subgraph_question():
    inner = build_sequence(("ask_question", lambda state: {"log": [interrupt("go?")]})).compile()
    return build_sequence(("node", lambda state: inner.invoke(generate_random_input())))


@flow
def handled_and_raised():
    async def handle_error(state, error: NodeError):
        await perform_payment(state["tag"], "instead")
        raise RuntimeError from error.error

    return build_sequence(build_payment_node("a"), error_handler=handle_error)


# Races


def build_race_graph(wait_for_winner):
    async def run_node(state):
        tag = state["tag"]
        tasks = [asyncio.create_task(delegate_work(tag, label)) for label in "abc"]
        await perform_payment(tag, await wait_for_winner(tasks) + "-won")
        await asyncio.gather(*tasks)
        await reach_pause_point(tag)

    return build_sequence(run_node)


@flow
def first_completed():
    async def wait_for_winner(tasks):
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return "".join(sorted(done_task.result() for done_task in done))

    return build_race_graph(wait_for_winner)


@flow
def as_completed():
    async def wait_for_winner(tasks):
        return await next(asyncio.as_completed(tasks))

    return build_race_graph(wait_for_winner)


@flow
def timer_against_signal():
    @entrypoint()
    async def main(input):
        timer, signal = asyncio.create_task(sleep(0.05)), asyncio.create_task(wait_for("late", Any))
        done, _ = await asyncio.wait([signal, timer], return_when=asyncio.FIRST_COMPLETED)
        await perform_payment(input["tag"], "signal" if signal in done else "timer")
        await signal

    return main


@flow
def concurrent_records():
    async def record_label(tag, label):
        await record("draft", lambda: send_node_request(tag, label))
        return await record("final", lambda: label)

    async def run_node(state):
        tag, first_finished = state["tag"], asyncio.Event()

        async def record_second():
            await record("slow", first_finished.wait)
            return await record_label(tag, "a")

        async def record_first():
            label = await record_label(tag, "b")
            first_finished.set()
            return label

        log = await asyncio.gather(record_second(), record_first())
        await reach_pause_point(tag)
        return {"log": log}

    return build_sequence(run_node)


@flow
def configured_with_secrets():
    inner = build_sequence(("plain", lambda state: None)).compile()
    return build_sequence(build_subgraph_node(inner, config={"configurable": {"api_key": "hunter2", "dsn": "hunter2"}}))


# Misuse


@flow
def call_from_a_thread():
    return build_sequence(("node", lambda state: asyncio.run(perform_payment(state["tag"], "a"))))


@flow
def call_inside_record():
    async def run_node(state):
        await record("payment", lambda: perform_payment(state["tag"], "a"))

    return build_sequence(run_node)


@flow
def forgotten_await():
    async def run_node(state):
        sleep(1)
        return {"log": ["done"]}

    return build_sequence(run_node, build_payment_node("a"))


@flow
def unawaited_answer():
    async def run_node(state):
        if ask("Pay?", bool):
            await perform_payment(state["tag"], "a")

    return build_sequence(run_node)


@flow
def unawaited_in_state():
    return build_sequence(("node", lambda state: {"value": sleep(1)}))


@flow
def node_exception():
    return build_sequence(("node", lambda state: state["missing"]))


@flow
def static_interrupt():
    inner = build_sequence(build_payment_node("a")).add_edge("a", END).compile(interrupt_before=["a"])
    return build_sequence(("node", lambda state: inner.invoke(state)))

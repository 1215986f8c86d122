"""Cancelled awaits and timeouts around calls, on the test kit. Effects are counted in their handlers."""

import asyncio
import contextlib
import operator
from typing import Annotated, Any, TypedDict

import pytest
from langgraph.errors import NodeTimeoutError
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, TimeoutPolicy, interrupt

from recibo import (
    Approval,
    Capability,
    Effect,
    ReciboError,
    RetryAfter,
    ask,
    blocking,
    delegate,
    perform,
    run_flow,
    sleep,
    wait_for,
)
from recibo.testing import Mesh

HOUR_SECONDS = 3600
wire = Effect("wire", str, str, approval=Approval(roles=["finance"]))
pay = Effect("pay", str, str)
double = Capability("double", int, int)
IMMEDIATE_RETRY_POLICY = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


class State(TypedDict, total=False):
    log: Annotated[list[Any], operator.add]


class FakeBank:
    def __init__(self):
        self.applied = []
        self.deferred_references = set()

    def apply(self, reference, ctx):
        if reference in self.deferred_references:
            raise RetryAfter(2 * HOUR_SECONDS)
        self.applied.append(reference)
        return reference


def build_graph(*bodies, **options):
    """Return a graph that runs each of `bodies` in a node of the first step, and logs what it returns."""
    graph = StateGraph(State)
    for index, body in enumerate(bodies):

        async def run_body(state, body=body):
            return {"log": [await body()]}

        graph.add_node(f"node{index}", run_body, **options).add_edge(START, f"node{index}")
    return graph


@pytest.fixture
def bank():
    return FakeBank()


@pytest.fixture
def open_mesh(request, bank):
    """By default every call parks its execution. The parameter "resident" keeps it in memory if possible."""
    replay = getattr(request, "param", None) != "resident"
    handlers = {wire: bank.apply, pay: bank.apply, double: lambda number, ctx: 2 * number}
    with contextlib.ExitStack() as stack:
        yield lambda **flows: stack.enter_context(Mesh(flows=flows, handlers=handlers, replay=replay, timeout=20))


def get_states(run, name):
    return [call.state for call in run.calls if call.name == name]


# Each `use_*` function awaits `make_call()` for one hour, and then raises `TimeoutError`.


async def use_timeout(make_call):
    async with asyncio.timeout(HOUR_SECONDS):
        return await make_call()


async def use_wait_for(make_call):
    return await asyncio.wait_for(asyncio.create_task(make_call()), HOUR_SECONDS)


async def use_wait(make_call):
    call = asyncio.create_task(make_call())
    await asyncio.wait([call], timeout=HOUR_SECONDS)
    if call.cancel():
        raise TimeoutError
    return call.result()


async def use_as_completed(make_call):
    call = asyncio.create_task(make_call())
    try:
        return await next(asyncio.as_completed([call], timeout=HOUR_SECONDS))
    finally:
        call.cancel()


async def use_queue(make_call):
    queue, call = asyncio.Queue(), asyncio.create_task(make_call())
    call.add_done_callback(queue.put_nowait)
    try:
        async with asyncio.timeout(HOUR_SECONDS):
            return (await queue.get()).result()
    finally:
        call.cancel()


async def use_race(make_call, sleep=sleep):
    call, timer = asyncio.create_task(make_call()), asyncio.create_task(sleep(HOUR_SECONDS))
    await asyncio.wait([call, timer], return_when=asyncio.FIRST_COMPLETED)
    timer.cancel()
    if call.cancel():
        raise TimeoutError
    return call.result()


async def use_race_with_asyncio_sleep(make_call):
    return await use_race(make_call, asyncio.sleep)


async def use_task_group(make_call):
    async def raise_timeout():
        await sleep(HOUR_SECONDS)
        raise TimeoutError

    try:
        async with asyncio.TaskGroup() as group:
            timer = group.create_task(raise_timeout())
            result = await make_call()
            timer.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return result


def wrap_in_subgraph(make_call):
    async def invoke_subgraph():
        return (await build_graph(make_call, lambda: delegate(double, 1)).compile().ainvoke({}))["log"][0]

    return invoke_subgraph


async def use_subgraph_timeout(make_call):
    return await use_timeout(wrap_in_subgraph(make_call))


async def use_subgraph_race(make_call):
    return await use_race(wrap_in_subgraph(make_call))


async def use_task_timeout(make_call):
    @task
    async def call_in_task():
        return await make_call()

    return await asyncio.wait_for(call_in_task(), HOUR_SECONDS)


async def use_node_timeout(make_call):
    try:
        return (await build_graph(make_call, timeout=HOUR_SECONDS).compile().ainvoke({}))["log"][0]
    except NodeTimeoutError:
        raise TimeoutError from None


async def use_step_timeout(make_call):
    subgraph = build_graph(make_call).compile()
    subgraph.step_timeout = HOUR_SECONDS
    return (await subgraph.ainvoke({}))["log"][0]


TIMEOUT_WRAPPERS = [
    use_timeout,
    use_wait_for,
    use_wait,
    use_as_completed,
    use_queue,
    use_race,
    use_race_with_asyncio_sleep,
    use_task_group,
    use_subgraph_timeout,
    use_subgraph_race,
    use_task_timeout,
    use_node_timeout,
    use_step_timeout,
]


def build_fallback_graph(await_with_timeout, make_call, make_fallback=lambda: perform(pay, "fallback")):
    """Return a graph that falls back on a timeout. Its wait for `go` forces a replay after the branch is chosen."""

    async def call_or_fall_back():
        try:
            result = await await_with_timeout(make_call)
        except TimeoutError:
            result = await make_fallback()
        await wait_for("go", None)
        return result

    return build_graph(call_or_fall_back)


@pytest.mark.parametrize("await_with_timeout", TIMEOUT_WRAPPERS)
def test_an_approval_closes_on_time_and_only_one_branch_pays(open_mesh, bank, await_with_timeout):
    mesh = open_mesh(flow=build_fallback_graph(await_with_timeout, lambda: perform(wire, "first")))
    expired, approved = mesh.start("flow"), mesh.start("flow")
    mesh.advance(HOUR_SECONDS - 60)
    (question,) = expired.questions
    mesh.approve(approved, by="bo")
    assert bank.applied == ["first"]
    mesh.advance(60)
    assert (expired.questions, get_states(expired, "wire")) == ([], ["cancelled"])
    with pytest.raises(ReciboError):
        mesh.approve(question, by="bo")
    for run in (expired, approved):
        run.signal("go")
    assert (expired.output["log"], approved.output["log"]) == (["fallback"], ["first"])
    assert bank.applied == ["first", "fallback"]


@pytest.mark.parametrize("await_with_timeout", [use_timeout, use_race, use_subgraph_race])
def test_a_withdrawn_effect_that_awaits_a_retry_never_runs(open_mesh, bank, await_with_timeout):
    bank.deferred_references = {"first"}
    mesh = open_mesh(flow=build_fallback_graph(await_with_timeout, lambda: perform(pay, "first")))
    mesh.start("flow")
    bank.deferred_references = set()
    mesh.advance("1d")
    assert bank.applied == ["fallback"]


def test_a_withdrawn_effect_releases_its_business_key(open_mesh, bank):
    mesh = open_mesh(flow=build_fallback_graph(use_timeout, lambda: perform(wire, "first", key="invoice")))
    mesh.start("flow")
    mesh.advance(60)
    second = mesh.start("flow")
    assert second.questions == []
    mesh.advance(HOUR_SECONDS - 60)
    mesh.approve(second, by="bo")
    assert sorted(bank.applied) == ["fallback", "first"]


def test_a_timed_out_wait_does_not_consume_the_signal(open_mesh):
    async def poll_for_signal():
        for timeout_count in range(5):
            with contextlib.suppress(TimeoutError):
                return [timeout_count, await use_timeout(lambda: wait_for("number", int))]
        return None

    mesh = open_mesh(flow=build_graph(poll_for_signal))
    run = mesh.start("flow")
    mesh.advance(2.5 * HOUR_SECONDS)
    run.signal("number", 7)
    assert run.output["log"] == [[2, 7]]


async def race_two_signals():
    await sleep(60)
    waits = [asyncio.create_task(wait_for(name, int)) for name in "ab"]
    done, (loser,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    loser.cancel()
    return sorted([done.pop().result(), await wait_for("ab"[waits.index(loser)], int)])


@pytest.mark.parametrize("open_mesh", ["replayed", "resident"], indirect=True)
def test_a_consumed_but_undelivered_signal_goes_to_the_next_wait(open_mesh):
    mesh = open_mesh(flow=build_graph(race_two_signals))
    run = mesh.start("flow")
    run.signal("a", 1)
    run.signal("b", 2)
    mesh.advance(60)
    assert run.output["log"] == [[1, 2]]
    assert [call.state for call in run.calls if call.kind == "signal"].count("completed") == 2


@pytest.mark.parametrize("fallback", [lambda: perform(pay, "fallback"), lambda: asyncio.sleep(0, "fallback")])
@pytest.mark.parametrize("action", ["not_applied", "retry", "release"])
def test_a_started_effect_blocks_the_node_until_it_settles(open_mesh, bank, action, fallback):
    async def pay_or_fall_back():
        try:
            return await use_timeout(lambda: perform(pay, "first"))
        except TimeoutError:
            return await fallback()

    mesh = open_mesh(flow=build_graph(pay_or_fall_back))
    mesh.lose_reply(pay)
    run = mesh.start("flow")
    mesh.advance("1d")
    assert (run.execution.attention.reason, bank.applied) == ("in_doubt", ["first"])
    if action == "not_applied":
        mesh.resolve("not_applied")
    else:
        mesh.resolve("applied", output="first")
        assert (run.execution.attention.reason, bank.applied) == ("withdrawn", ["first"])
        run.retry(release=action == "release")
    assert run.output["log"] == ["first" if action == "retry" else "fallback"]
    assert bank.applied == [call.input for call in run.calls if call.name == "pay"]
    assert bank.applied.count("first") == 1
    assert action != "retry" or bank.applied == ["first"]


def test_a_started_child_flow_blocks_the_fallback(open_mesh, bank):
    parent = build_fallback_graph(use_timeout, lambda: run_flow("child", {}))
    mesh = open_mesh(flow=parent, child=build_graph(lambda: perform(wire, "first")))
    run = mesh.start("flow")
    mesh.advance("1d")
    assert bank.applied == []
    mesh.approve(by="bo")
    assert (run.execution.attention.reason, bank.applied) == ("withdrawn", ["first"])


def test_a_node_that_returns_withdraws_its_open_calls(open_mesh, bank):
    async def return_after_first():
        calls = [perform(wire, "first"), ask("Sure?", bool), wait_for("go", None), sleep(HOUR_SECONDS)]
        await asyncio.wait(map(asyncio.create_task, calls), return_when=asyncio.FIRST_COMPLETED)

    async def wait_for_go(state):
        await wait_for("go", None)

    graph = build_graph(return_after_first).add_node(wait_for_go).add_edge("node0", "wait_for_go")
    mesh = open_mesh(flow=graph)
    run = mesh.start("flow")
    assert len(run.questions) == 2
    mesh.advance(HOUR_SECONDS)
    assert run.questions == []
    run.signal("go")
    assert (run.status, bank.applied) == ("completed", [])


@pytest.mark.parametrize("open_mesh", ["replayed", "resident"], indirect=True)
def test_a_timeout_around_fast_calls_does_not_expire(open_mesh):
    def double_twice(state):
        first = blocking(asyncio.wait_for(delegate(double, 1), 0.5))
        return {"log": [blocking(asyncio.wait_for(delegate(double, first), 0.5))]}

    run = open_mesh(flow=StateGraph(State).add_node(double_twice).add_edge(START, "double_twice")).start("flow")
    assert run.output["log"] == [4]


@pytest.mark.parametrize("await_with_timeout", [use_timeout, use_node_timeout, use_step_timeout])
@pytest.mark.parametrize("retried_by", ["policy", "operator"])
def test_a_retry_after_an_uncaught_timeout_makes_the_call_again(open_mesh, bank, await_with_timeout, retried_by):
    options = {"retry_policy": IMMEDIATE_RETRY_POLICY} if retried_by == "policy" else {}
    mesh = open_mesh(flow=build_graph(lambda: await_with_timeout(lambda: perform(wire, "first")), **options))
    run = mesh.start("flow")
    mesh.advance(HOUR_SECONDS)
    if retried_by == "operator":
        assert "TimeoutError" in run.error.message
        run.retry()
    mesh.advance(HOUR_SECONDS - 60)
    mesh.approve(by="bo")
    assert (run.output["log"], bank.applied) == (["first"], ["first"])
    assert get_states(run, "wire") == ["cancelled", "completed"]


def test_a_retry_after_the_fallback_takes_the_same_branch(open_mesh, bank):
    errors = [ConnectionError()]

    async def pay_fallback_then_raise():
        result = await perform(pay, "fallback")
        if errors:
            raise errors.pop()
        return result

    mesh = open_mesh(flow=build_fallback_graph(use_timeout, lambda: perform(wire, "first"), pay_fallback_then_raise))
    run = mesh.start("flow")
    mesh.advance(HOUR_SECONDS)
    run.retry()
    run.signal("go")
    assert (run.output["log"], bank.applied, get_states(run, "wire")) == (["fallback"], ["fallback"], ["cancelled"])


def test_an_interrupt_does_not_withdraw_a_call(open_mesh, bank):
    async def interrupt_during_approval():
        payment = asyncio.create_task(perform(wire, "first"))
        try:
            await delegate(double, 1)
            return [interrupt("Note?"), await payment]
        finally:
            payment.cancel()

    mesh = open_mesh(flow=build_graph(interrupt_during_approval))
    run = mesh.start("flow")
    mesh.answer("note", next(question for question in run.questions if question.kind == "question"))
    mesh.approve(by="bo")
    assert (run.output["log"], get_states(run, "wire")) == ([["note", "first"]], ["completed"])


def build_failing_subgraph(errors):
    async def raise_after_call():
        await delegate(double, 1)
        if errors:
            raise errors.pop()

    return build_graph(lambda: perform(wire, "first"), raise_after_call).compile()


@pytest.mark.parametrize("open_mesh", ["replayed", "resident"], indirect=True)
def test_a_failed_sibling_does_not_withdraw_a_call_that_a_retry_awaits(open_mesh, bank):
    subgraph = build_failing_subgraph([ConnectionError()])
    mesh = open_mesh(flow=build_graph(lambda: subgraph.ainvoke({}), retry_policy=IMMEDIATE_RETRY_POLICY))
    run = mesh.start("flow")
    mesh.approve(by="bo")
    assert (run.status, get_states(run, "wire")) == ("completed", ["completed"])


def test_a_fallback_withdraws_the_call_of_a_failed_subgraph(open_mesh, bank):
    subgraph = build_failing_subgraph([TimeoutError() for _ in range(9)])
    mesh = open_mesh(flow=build_fallback_graph(lambda _: subgraph.ainvoke({}), None))
    run = mesh.start("flow")
    assert (run.questions, bank.applied) == ([], ["fallback"])
    run.signal("go")
    assert run.output["log"] == ["fallback"]


def test_a_retry_of_a_task_group_makes_its_cancelled_calls_again(open_mesh, bank):
    async def pay_both():
        async with asyncio.TaskGroup() as group:
            for reference in "ab":
                group.create_task(perform(wire, reference))

    mesh = open_mesh(flow=build_graph(pay_both))
    run = mesh.start("flow")
    mesh.reject(run.questions[0])
    assert run.error.category == "rejected"
    run.retry()
    for question in run.questions:
        mesh.approve(question, by="bo")
    assert (run.status, sorted(bank.applied)) == ("completed", ["a", "b"])


def test_a_replay_that_does_not_repeat_a_cancellation_needs_attention(open_mesh, bank):
    cancellations = [True]

    async def cancel_once():
        question = asyncio.create_task(ask("Sure?", bool))
        await sleep(60)
        if cancellations and cancellations.pop():
            question.cancel()
            await wait_for("go", None)
        return await question

    mesh = open_mesh(flow=build_graph(cancel_once))
    run = mesh.start("flow")
    mesh.advance(60)
    run.signal("go")
    assert run.execution.attention.reason == "withdrawn"
    run.retry()
    mesh.advance(60)
    mesh.answer(True)
    assert run.output["log"] == [True]


def test_timeouts_around_non_durable_work_expire_in_memory_and_record_no_call(open_mesh):
    async def time_out_plain_work():
        stalled, timer = asyncio.Future(), asyncio.create_task(asyncio.sleep(0.01, "slept"))
        (winner,), _ = await asyncio.wait([stalled, timer], return_when=asyncio.FIRST_COMPLETED)
        done, _ = await asyncio.wait([stalled], timeout=0.01)
        with pytest.raises(TimeoutError):
            await next(asyncio.as_completed([stalled], timeout=0.01))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stalled, 0.01)
        return [winner.result(), len(done)]

    run = open_mesh(flow=build_graph(time_out_plain_work)).start("flow")
    assert (run.output["log"], run.calls) == ([["slept", 0]], [])


def test_a_timeout_spans_several_calls_and_follows_reschedule(open_mesh):
    async def ask_until_timeout():
        answers = []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HOUR_SECONDS) as timeout:
                answers.append(await ask("First?", int))
                timeout.reschedule(asyncio.get_running_loop().time() + 2 * HOUR_SECONDS)
                while True:
                    answers.append(await ask("Next?", int))
        return [*answers, await ask("Next?", int)]

    mesh = open_mesh(flow=build_graph(ask_until_timeout))
    run = mesh.start("flow")
    for answer, seconds in enumerate([60, HOUR_SECONDS + 60, HOUR_SECONDS]):
        mesh.advance(seconds)
        mesh.answer(answer)
    assert run.output["log"] == [[0, 1, 2]]
    assert get_states(run, "ask") == ["completed", "completed", "cancelled", "completed"]


def test_an_error_handler_closes_the_approval_of_a_node_that_timed_out(open_mesh, bank):
    async def pay_fallback(state):
        return {"log": [await perform(pay, "fallback")]}

    mesh = open_mesh(flow=build_graph(lambda: perform(wire, "first"), timeout=HOUR_SECONDS, error_handler=pay_fallback))
    run = mesh.start("flow")
    mesh.advance(HOUR_SECONDS)
    assert (run.output["log"], bank.applied, get_states(run, "wire")) == (["fallback"], ["fallback"], ["cancelled"])


def test_an_idle_timeout_is_rejected_only_around_a_slow_call(open_mesh):
    policy = TimeoutPolicy(idle_timeout=HOUR_SECONDS)
    quick, slow = (
        build_graph(lambda: delegate(double, 1), timeout=policy),
        build_graph(race_two_signals, timeout=policy),
    )
    mesh = open_mesh(quick=quick, slow=slow)
    assert mesh.start("quick").output["log"] == [2]
    assert "Use run_timeout" in mesh.start("slow").error.message

"""Concurrent coroutines get their own recorded values, and races have the same winner, on every replay."""

import asyncio
import itertools
import threading
from uuid import uuid4

import pytest
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langgraph.func import task
from langgraph.types import interrupt

from recibo import blocking, record, sleep, wait_for
from recibo.testing import Mesh, NotDeterministic
from recibo_orchestrator.execution import call_opener
from recibo_orchestrator.replay import record_matcher
from tests.unit.orchestrator.test_invocations import approve_drafts, build_graph, build_reviewed_graph


async def wait_for_iterations(count):
    for _ in range(count):
        await asyncio.sleep(0)


def get_delay_iterations(label, run_count):
    """Return a delay in event loop iterations that orders the first run a, b, c, and each replay c, b, a."""
    return 100 * ("cba" if run_count else "abc").index(label)


@pytest.mark.parametrize("replay", [True, False], ids=["park", "same process"])
@pytest.mark.parametrize("difference", ["none", "variable", "argument"])
def test_coroutines_that_record_after_non_durable_io_get_their_own_values(replay, difference):
    async def write_drafts(run_count):
        delays = iter([get_delay_iterations(label, run_count) for label in "abc"])

        async def record_draft(label, nonce):
            _request_id = uuid4() if difference == "variable" else None
            await wait_for_iterations(next(delays))
            return await record("draft", lambda: label)

        return await asyncio.gather(
            *(record_draft(label, uuid4() if difference == "argument" else 0) for label in "abc")
        )

    assert approve_drafts(write_drafts, replay) == list("abc")


def create_worker_pool(has_random_variable):
    async def write_drafts(run_count):
        queue, drafts = asyncio.Queue(), asyncio.Queue()
        for label in "ba" if run_count else "ab":
            queue.put_nowait(label)

        async def process_item():
            label, _request_id = queue.get_nowait(), has_random_variable and uuid4()
            drafts.put_nowait(label + await record("draft", lambda: label))

        await asyncio.gather(process_item(), process_item())
        return sorted(drafts.get_nowait() for _ in range(2))

    return write_drafts


def test_a_recorded_value_is_matched_to_its_item_when_another_worker_processes_it():
    assert approve_drafts(create_worker_pool(has_random_variable=False)) == ["aa", "bb"]


def test_workers_that_cannot_be_matched_stop_the_execution():
    graph = build_reviewed_graph(create_worker_pool(has_random_variable=True))
    with Mesh(flows={"flow": graph}) as mesh, pytest.raises(NotDeterministic, match="Put the item's id in the name"):
        mesh.start("flow")
        mesh.answer("yes")


def test_threads_get_their_own_recorded_values():
    run_counts = itertools.count()

    def review(state):
        first_label, first_recorded = "b" if next(run_counts) else "a", threading.Event()

        def record_draft(label):
            assert label == first_label or first_recorded.wait(10)
            try:
                return blocking(record("draft", lambda: label))
            finally:
                first_recorded.set()

        with ContextThreadPoolExecutor(2) as executor:
            drafts = list(executor.map(record_draft, "ab"))
        interrupt(drafts)
        return {"log": drafts}

    with Mesh(flows={"flow": build_graph(review)}) as mesh:
        execution = mesh.start("flow")
        mesh.answer("yes")
        assert execution.output["log"] == ["a", "b"]


def test_concurrent_records_stored_in_format_1_are_replayed(monkeypatch):
    async def write_drafts(_):
        return await asyncio.gather(*(record("draft", lambda: uuid4().hex) for _ in range(2)))

    def begin_format_1_call(*arguments, begin_call=call_opener.begin_call):
        call = begin_call(*arguments)
        call.receipt.format = None
        return call

    with Mesh(flows={"flow": build_reviewed_graph(write_drafts)}) as mesh:
        with monkeypatch.context() as patch:
            patch.setattr(record_matcher, "describe_caller", lambda *_: None)
            patch.setattr(call_opener, "begin_call", begin_format_1_call)
            execution = mesh.start("flow")
        (question,) = execution.questions
        mesh.answer("yes")
        assert execution.output["log"] == question.payload


def create_invoker(kind, function):
    invoke = task(function) if kind == "task" else build_graph(function).ainvoke

    async def invoke_with_label(label):
        return (await invoke({"label": label}))["log"][0]

    return invoke_with_label


async def list_in_completion_order(*coroutines):
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    return [await future for future in asyncio.as_completed(tasks)]


@pytest.mark.parametrize("kinds", [("task",) * 3, ("subgraph",) * 3, ("task", "task", "subgraph")], ids="-".join)
@pytest.mark.parametrize("replay", [True, False], ids=["park", "same process"])
def test_invocations_complete_in_their_recorded_order(kinds, replay):
    async def fetch_label(state):
        await wait_for_iterations(500 * "cba".index(state["label"]))
        return {"log": [state["label"]]}

    async def write_drafts(_):
        invocations = (create_invoker(kind, fetch_label)(label) for kind, label in zip(kinds, "abc", strict=True))
        return await list_in_completion_order(*invocations)

    assert approve_drafts(write_drafts, replay) == list("cba")


@pytest.mark.parametrize("kind", ["task", "subgraph"])
@pytest.mark.parametrize("order", list(itertools.permutations("abc")), ids="".join)
def test_a_race_between_invocations_and_a_call_keeps_its_order(kind, order):
    async def receive_signal(state):
        return {"log": [await wait_for(state["label"], str)]}

    async def run_race(state):
        invoke = create_invoker(kind, receive_signal)
        labels = await list_in_completion_order(invoke("a"), invoke("b"), wait_for("c", str))
        await sleep("1h")
        return {"log": labels}

    with Mesh(flows={"flow": build_graph(run_race)}) as mesh:
        execution = mesh.start("flow")
        for label in order:
            execution.signal(label, label)
        mesh.advance("1h")
        assert execution.output["log"] == list(order)

"""A finished run is freed by reference counting, and a service limits the rate of its garbage collections."""

import asyncio
import concurrent.futures
import contextvars
import dataclasses
import gc
import weakref
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from recibo import record
from recibo._internal.runtime_protocol import current_runtime
from recibo.testing import Mesh
from recibo_platform.runtime import garbage_collection
from tests.support.waiting import wait_until


@dataclasses.dataclass
class Document:
    text: str


class State(TypedDict, total=False):
    document: Document


@pytest.fixture
def disabled_collector():
    thresholds = gc.get_threshold()
    gc.disable()
    yield
    gc.set_threshold(*thresholds)
    gc.enable()


@pytest.mark.usefixtures("disabled_collector")
@pytest.mark.parametrize("is_subgraph", [False, True])
def test_the_state_tasks_and_runner_of_a_completed_execution_are_freed_without_a_collection(is_subgraph):
    references = []

    async def write(state):
        document = Document(await record("text", lambda: "draft"))
        task_context = current_runtime.get()
        references.extend(map(weakref.ref, (document, task_context, task_context.execution)))
        return {"document": document}

    graph = StateGraph(State).add_node(write).add_edge(START, "write")
    if is_subgraph:
        graph = StateGraph(State).add_node("subgraph", graph.compile()).add_edge(START, "subgraph")
    with Mesh(flows={"flow": graph}, replay=False) as mesh:
        assert mesh.start("flow").output == {"document": {"text": "draft"}}
        assert len(references) == 3
        # The timer of a delayed commit retains the context in which it was set until it expires.
        wait_until(lambda: all(reference() is None for reference in references))


def test_a_call_from_code_that_outlives_a_completed_execution_is_cancelled():
    contexts = []

    async def write(state):
        contexts.append(contextvars.copy_context())
        return {}

    async def record_late():
        await record("text", lambda: "late")

    with Mesh(flows={"flow": StateGraph(State).add_node(write).add_edge(START, "write")}, replay=False) as mesh:
        assert mesh.start("flow").status == "completed"
        (context,) = contexts
        future = context.run(asyncio.run_coroutine_threadsafe, record_late(), context[current_runtime].loop)
        with pytest.raises(concurrent.futures.CancelledError):
            future.result(timeout=10)


@pytest.mark.usefixtures("disabled_collector")
async def test_a_collection_raises_the_threshold_until_the_next_reset(monkeypatch):
    monkeypatch.setattr(garbage_collection, "RESET_INTERVAL_SECONDS", 0)
    callbacks = list(gc.callbacks)
    task = asyncio.create_task(garbage_collection.limit_collection_rate())
    for _ in range(2):
        await asyncio.sleep(0)
        assert gc.get_threshold()[0] == garbage_collection.BASE_THRESHOLD
        gc.collect(0)
        assert gc.get_threshold()[0] == garbage_collection.RAISED_THRESHOLD
    task.cancel()
    await asyncio.wait([task])
    assert gc.callbacks == callbacks

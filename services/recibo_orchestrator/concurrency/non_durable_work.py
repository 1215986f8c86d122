"""Finds the work that a park would cancel and that no durable call backs: a socket, a thread or an `asyncio.sleep`.

Each asyncio task of a node is classified by the coroutine in which it is suspended. An unrecognized await does not
count as non-durable work, so it doesn't prevent a park. asyncio has no public API for the future that a task awaits, or
for its callbacks.
"""

import asyncio
import gc
from collections.abc import Iterator
from types import FrameType
from typing import Any, Literal

from recibo._internal import runtime_protocol
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.task_registry import TaskRegistry
from recibo_orchestrator.state.task_attempt import current_attempt

type WorkKind = Literal["runnable", "sleep", "socket", "thread"]

_FRAMEWORK_PREFIXES = ("recibo.", "recibo_", "langgraph.")
_ASYNCIO_IO_MODULES = frozenset(
    f"asyncio.{name}" for name in ("streams", "base_events", "selector_events", "unix_events", "base_subprocess")
)
_IO_PACKAGES = frozenset(("aiohappyeyeballs", "aiohttp", "asyncpg", "grpc", "nats", "psycopg", "uvloop", "websockets"))
"""These packages await their own futures or events instead of an asyncio stream, as do anyio's socket classes."""
_AWAITABLE_WRAPPERS = ("async_generator_asend", "async_generator_athrow", "anext_awaitable", "coroutine_wrapper")


def has_non_durable_work(tasks: TaskRegistry) -> bool:
    return any(iterate_non_durable_work(tasks))


def iterate_non_durable_work(tasks: TaskRegistry) -> Iterator[WorkKind]:
    for task in tasks.asyncio_tasks:
        context = task.get_context()
        graph_task: Any = context.get(runtime_protocol.enclosing_runtime)
        attempt = context.get(current_attempt)
        if (
            graph_task
            and not graph_task.is_finished
            and not (attempt and attempt.is_stale)
            and (kind := _classify_task(task, graph_task, tasks))
        ):
            yield kind


def _classify_task(task: Any, graph_task: GraphTask, tasks: TaskRegistry) -> WorkKind | None:
    frames = list(_iterate_frames(task.get_coro()))
    modules: list[str] = [frame.f_globals.get("__name__", "") for frame in frames]
    if (
        modules
        and modules[0].startswith("recibo_")
        and not modules[0].startswith("recibo_orchestrator.langgraph_integration.patches")
    ):
        return None  # A task of the orchestrator, such as the writer's, inherits the context of the node that woke it.
    if task._fut_waiter is None or task._fut_waiter.done():
        return "runnable"  # It may be between two steps of non-durable work.
    if not frames:
        return None
    innermost = frames[-1]
    futures = [task._fut_waiter, *getattr(task._fut_waiter, "_children", ())]
    if (modules[-1], innermost.f_code.co_name) == ("asyncio.tasks", "_wait"):
        futures += innermost.f_locals["fs"]
        if innermost.f_locals["return_when"] == asyncio.FIRST_COMPLETED and any(future.done() for future in futures):
            return "runnable"
    if any(map(_is_thread_future, futures)):
        return None if _may_wait_in_thread(graph_task, tasks) else "thread"
    if innermost.f_code is asyncio.sleep.__code__:
        if len(frames) > 1:
            return None if modules[-2].startswith(_FRAMEWORK_PREFIXES) else "sleep"
        # No task awaits a sleep that has lost a race, or one that `asyncio_patches` has replaced with a timeout.
        call_graph = asyncio.capture_call_graph(task, limit=0)
        return "sleep" if call_graph and call_graph.awaited_by else None
    index = -2 if innermost.f_code is asyncio.Event.wait.__code__ and len(frames) > 1 else -1
    package = modules[index].partition(".")[0]
    is_anyio_socket = package == "anyio" and "Socket" in frames[index].f_code.co_qualname
    return "socket" if is_anyio_socket or package in _IO_PACKAGES or modules[index] in _ASYNCIO_IO_MODULES else None


def _iterate_frames(awaitable: Any) -> Iterator[FrameType]:
    """Yield the frames of a suspended coroutine, the outermost first, including those of async generators."""
    while awaitable is not None:
        if type(awaitable).__name__ in _AWAITABLE_WRAPPERS:  # No attribute exposes the wrapped object.
            awaitable = next(iter(gc.get_referents(awaitable)), None)
            continue
        for prefix, attribute in (("cr", "cr_await"), ("ag", "ag_await"), ("gi", "gi_yieldfrom")):
            if frame := getattr(awaitable, f"{prefix}_frame", None):
                yield frame
                awaitable = getattr(awaitable, attribute)
                break
        else:
            return


def _is_thread_future(future: Any) -> bool:
    """Return whether `future` is pending and comes from `run_in_executor` or `asyncio.wrap_future`."""
    callbacks = getattr(future, "_callbacks", None) or ()
    return any(getattr(callback, "__module__", "") == "asyncio.futures" for callback, _ in callbacks)


def _may_wait_in_thread(graph_task: GraphTask, tasks: TaskRegistry) -> bool:
    """Return whether a thread of `graph_task` may be waiting for `blocking`, for a thread in it, or for a `@task`."""
    return bool(graph_task.bridged_tasks or tasks.count_functional_children(graph_task))

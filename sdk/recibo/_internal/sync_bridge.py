"""Durable calls from synchronous code. The call runs on the flow's event loop while the node's thread waits."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import Any

from recibo._internal.runtime_protocol import blocked_runtime, enclosing_runtime
from recibo._internal.specialist_calls import report_usage_error, specialist_runtime
from recibo._internal.wait_scopes import WaitScope, context_wait_scopes, get_wait_scopes
from recibo_contracts.errors import UsageError

BLOCKING_TASK_NAME = "recibo.blocking"
calling_thread: ContextVar[threading.Thread | None] = ContextVar("recibo.calling_thread", default=None)
"""The thread that waits in `blocking` for the current task."""


def blocking[T](call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from a synchronous node, specialist or tool, as in `blocking(delegate(review, case))`.

    Args:
        call: A durable call, or any other coroutine.

    Returns:
        The coroutine's result. Its exceptions propagate.

    Raises:
        asyncio.CancelledError: The execution was parked or cancelled, or the specialist's attempt was suspended. The
            exception releases the thread.
        UsageError: `call` is not a coroutine, or the caller is on the event loop or in no node or specialist.
    """
    if not isinstance(call, Coroutine):
        message = f"blocking takes a call, as in blocking(sleep('1h')), not a {type(call).__name__}."
        raise report_usage_error(UsageError(message))
    node_runtime = enclosing_runtime.get()
    runtime = node_runtime or specialist_runtime.get()
    if runtime is None:
        call.close()
        message = (
            "blocking works only in a node of a flow that Recibo runs (start one with `recibo run`), or in a "
            "specialist. Start a thread with `context=contextvars.copy_context()`."
        )
        raise report_usage_error(UsageError(message))
    if get_running_loop_or_none() is runtime.loop:
        call.close()
        caller = f"The node '{node_runtime.task_location[0]}'" if node_runtime else "The specialist"
        message = (
            f"{caller} makes a blocking call on the event loop, which would stop every "
            "execution. In an `async def`, use `await` in place of blocking(), and `ainvoke` in place of `invoke`."
        )
        raise report_usage_error(UsageError(message))
    finished_task: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()

    # Do not rename this function or `blocking`: its qualified name is hashed into the caller path of recorded values.
    async def run() -> T:
        await runtime.raise_if_stale()
        return await call

    def handle_task_done(task: asyncio.Task[T]) -> None:
        runtime.bridged_tasks.discard(task)
        call.close()
        finished_task.set_result(task)

    def start_task(thread: threading.Thread, wait_scopes: frozenset[WaitScope]) -> None:
        context_wait_scopes.set(wait_scopes)
        calling_thread.set(thread)
        blocked_runtime.set(runtime)
        runtime.bridged_tasks.add(task := runtime.loop.create_task(run(), name=BLOCKING_TASK_NAME))
        task.add_done_callback(handle_task_done)

    # The callback runs in a copy of this thread's context.
    runtime.loop.call_soon_threadsafe(start_task, threading.current_thread(), get_wait_scopes())
    # Unlike a concurrent future's CancelledError, the task's is not caught by `except Exception`.
    return finished_task.result().result()


def get_running_loop_or_none() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None

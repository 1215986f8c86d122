"""Reports the timeouts of `asyncio.timeout`, `wait_for`, `wait` and `as_completed` in a node to `timeouts`.

An `asyncio.sleep` that races other tasks in `asyncio.wait` counts as a timeout too.

Only this module, `task_factory` and `non_durable_work` use asyncio's private names. Outside a node, each patch calls
the original.
"""

import asyncio
import contextlib
import functools
import inspect
import sys
from collections.abc import Collection
from types import FrameType
from typing import Any

from recibo._internal import runtime_protocol
from recibo_orchestrator.concurrency.timeouts import Deadline
from recibo_orchestrator.state.task_attempt import is_stale_attempt
from recibo_orchestrator.tasks.task_context import TaskContext
from recibo_platform.runtime.periodic_task import spawn_task

_tasks: Any = asyncio.tasks
_original_reschedule = asyncio.Timeout.reschedule
_original_when = asyncio.Timeout.when
_original_exit = asyncio.Timeout.__aexit__
_original_wait = _tasks._wait
_original_init_iterator = _tasks._AsCompletedIterator.__init__
_SLEEP_CODE = asyncio.sleep.__code__
_ASYNC_FLAGS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_deadlines: dict[asyncio.Timeout, Deadline] = {}


# Do not rename this function or `_expire_iterator`: their names are hashed into the call ids of timers.
async def raise_after(seconds: float) -> None:
    """Raise `TimeoutError` after `seconds`, as a timeout around every call of the current graph task."""
    async with asyncio.timeout(seconds) as timeout:
        if deadline := _deadlines.get(timeout):
            deadline.cover_whole_task()
        await asyncio.Future()


def _find_task_context() -> TaskContext | None:
    task_context = runtime_protocol.current_runtime.get()
    if (
        not isinstance(task_context, TaskContext)
        or task_context.parent is None
        or task_context.is_finished
        or is_stale_attempt()
    ):
        return None
    return task_context if task_context.loop is asyncio.get_running_loop() else None


def _find_origin() -> tuple[str, str]:
    """Return the module and function that set a timeout: the current task's innermost coroutine outside asyncio.

    Timeouts are counted for each function, so one in a library does not shift the names of the node's own.
    """
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_flags & _ASYNC_FLAGS:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("asyncio.") and frame.f_code not in _WAIT_PATCH_CODES:
            return module, frame.f_code.co_name
        frame = frame.f_back
    return "", ""


def _reschedule(timeout: asyncio.Timeout, when: float | None) -> None:
    _original_reschedule(timeout, when)
    if previous := _deadlines.pop(timeout, None):
        previous.close()
    if when is not None and (task_context := _find_task_context()):
        module, function = _find_origin()
        set_expiry = functools.partial(_original_reschedule, timeout)
        timeouts, withdrawals = task_context.execution.timeouts, task_context.execution.withdrawals
        is_user_code = not module.startswith(("recibo.", "recibo_"))
        deadline = _deadlines[timeout] = Deadline(
            timeouts, withdrawals, task_context, function, when, set_expiry, covers_indirect_waits=is_user_code
        )
        timeouts.add_deadline(deadline)


def _get_when(timeout: asyncio.Timeout) -> float | None:
    return deadline.expires_at if (deadline := _deadlines.get(timeout)) else _original_when(timeout)


async def _exit_timeout(timeout: asyncio.Timeout, *exception: Any) -> Any:
    if deadline := _deadlines.pop(timeout, None):
        deadline.close()
    return await _original_exit(timeout, *exception)


async def _wait(futures: Collection[asyncio.Future[Any]], seconds: float | None, return_when: str, loop: Any) -> Any:
    sleeps = set(filter(_is_sleep, futures)) if return_when == asyncio.FIRST_COMPLETED else set()
    is_race_with_sleep = 0 < len(sleeps) < len(futures)
    if (seconds is None and not is_race_with_sleep) or _find_task_context() is None:
        return await _original_wait(futures, seconds, return_when, loop)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            if is_race_with_sleep:
                return await _race_with_sleeps(set(futures) - sleeps, sleeps, loop)
            await _original_wait(futures, None, return_when, loop)
    done = {future for future in futures if future.done()}
    return done, set(futures) - done


def _is_sleep(future: asyncio.Future[Any]) -> bool:
    return isinstance(future, asyncio.Task) and getattr(future.get_coro(), "cr_code", None) is _SLEEP_CODE


async def _race_with_sleeps(others: set[Any], sleeps: set[Any], loop: Any) -> Any:
    """Like `asyncio.wait` with `FIRST_COMPLETED`, where a timeout decides when the first of `sleeps` ends."""
    await asyncio.sleep(0)  # A task that was just created sets its timer handle when it starts.
    variables = {task: dict(frame.f_locals) for task in sleeps if (frame := task.get_coro().cr_frame)}
    if len(variables) < len(sleeps) or not all(
        hasattr(task_locals.get("h"), "when") for task_locals in variables.values()
    ):
        return await _original_wait(others | sleeps, None, asyncio.FIRST_COMPLETED, loop)
    first = min(sleeps, key=lambda task: variables[task]["h"].when())
    try:
        async with asyncio.timeout_at(variables[first]["h"].when()):
            done, pending = await _original_wait(others, None, asyncio.FIRST_COMPLETED, loop)
        return done, pending | sleeps
    except TimeoutError:
        if not variables[first]["future"].done():
            variables[first]["future"].set_result(variables[first]["result"])
        return await _original_wait(others | sleeps, None, asyncio.FIRST_COMPLETED, loop)


_WAIT_PATCH_CODES = (_wait.__code__, _race_with_sleeps.__code__)


def _init_iterator(iterator: Any, awaitables: Any, seconds: float | None) -> None:
    is_durable = seconds is not None and _find_task_context() is not None
    _original_init_iterator(iterator, awaitables, None if is_durable else seconds)
    if is_durable and iterator._todo:
        # The iterator cancels this task when its last future is done.
        iterator._timeout_handle = spawn_task(_expire_iterator(iterator, seconds))


async def _expire_iterator(iterator: Any, seconds: float | None) -> None:
    _, pending = await asyncio.wait(set(iterator._todo), timeout=seconds)
    if pending:
        iterator._handle_timeout()


PATCHES = (
    (asyncio.Timeout, "reschedule", _reschedule),
    (asyncio.Timeout, "when", _get_when),
    (asyncio.Timeout, "__aexit__", _exit_timeout),
    (_tasks, "_wait", _wait),
    (_tasks._AsCompletedIterator, "__init__", _init_iterator),
)

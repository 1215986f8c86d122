"""Matches each invocation of a `@task` with its recorded run, and delivers its outcome in the recorded order."""

import asyncio
import functools
from contextvars import ContextVar
from typing import Any

from langgraph._internal import _constants as keys
from langgraph._internal._future import chain_future
from langgraph._internal._queue import AsyncQueue  # type: ignore[attr-defined]
from langgraph.pregel import _retry, _runner
from langgraph.pregel._algo import _xxhash_str, task_path_str
from langgraph.pregel._call import get_runnable_for_task
from langgraph.pregel._loop import PregelLoop
from langgraph.types import PregelExecutableTask

from recibo_orchestrator.langgraph_integration.patches.context import (
    current_execution,
    current_task_context,
    current_task_state,
    get_task_context,
)
from recibo_orchestrator.langgraph_integration.patches.graph_tasks import run_watchdog
from recibo_orchestrator.replay.invocation_matcher import InvocationMatcher, InvocationTarget
from recibo_orchestrator.state.task_attempt import current_attempt
from recibo_orchestrator.tasks.task_context import TaskContext

_task_number: ContextVar[int] = ContextVar("recibo.task_number")

_original_call_task = _runner._acall_impl
_original_accept_push = PregelLoop.accept_push


def get_invocation_matcher(context: TaskContext) -> InvocationMatcher:
    """Return the matcher of the current attempt of `context`, which its subgraphs use too."""
    return current_task_state.get().ensure_matcher(context, _HELPER_COROUTINES)


async def _call_task(destination: Any, caller: Any, function: Any, input: Any, **options: Any) -> None:
    """Match a `@task` invocation with its recorded run. Matching may suspend, so `_accept_push` can't do it."""
    if context := get_task_context(caller().id):
        try:
            compute_task_id = functools.partial(_compute_task_id, context.checkpoint_id, caller(), function)
            format_1_numbers = current_execution.get().checkpointer.format_1_runs.find_task_numbers(compute_task_id)
            match = await get_invocation_matcher(context).match_invocation(
                InvocationTarget("task", getattr(function, "__name__", "")), input, format_1_numbers
            )
        except asyncio.CancelledError:
            destination.cancel()
            raise
        except Exception as error:
            destination.set_exception(error)
            return
        destination.add_done_callback(lambda _: match.mark_finished())
        _task_number.set(match.number)
        destination = context.sequencer.ensure_completion_order().order_future(match.number, destination)
    await _original_call_task(destination, caller, function, input, **options)


def _compute_task_id(checkpoint_id: str, caller: PregelExecutableTask, function: Any, number: int) -> str:
    """Return the id that `prepare_push_task_functional` gives the invocation `number` of `function`."""
    name, step = get_runnable_for_task(function).name or "", str(caller.config["metadata"]["langgraph_step"])
    namespace = f"{caller.config[keys.CONF][keys.CONFIG_KEY_CHECKPOINT_NS]}{keys.NS_SEP}{name}"
    id_bytes = bytes.fromhex(checkpoint_id.replace("-", ""))
    return _xxhash_str(id_bytes, namespace, step, name, keys.PUSH, task_path_str(caller.path), str(number))


def _accept_push(loop: Any, task: PregelExecutableTask, write_idx: int, call: Any = None) -> Any:
    context = get_task_context(task.id)
    if call is None or context is None:
        return _original_accept_push(loop, task, write_idx, call)
    number = _task_number.get()
    # A `@task` outlives its caller's attempt, because the next attempt may use its result.
    current_attempt.set(context.attempt.parent)
    pushed_task = _original_accept_push(loop, task, number, call)
    if pushed_task and pushed_task.writes:
        context.subgraphs.record_invocation(f"{context.path}/{pushed_task.id}")
    return pushed_task


def _chain_future(source: Any, destination: Any) -> None:
    """Record that the caller of a `@task` awaits it, so that a timeout around that await covers the task's calls."""
    chain_future(source, destination)
    if current_task_context.get():
        asyncio.future_add_to_awaited_by(source, destination)


_HELPER_COROUTINES = frozenset(
    function.__code__
    for function in (_call_task, AsyncQueue.wait, run_watchdog, _retry._TimedAttemptScope.wait_for_idle_timeout)
)

PATCHES = (
    (_runner, "_acall_impl", _call_task),
    (_runner, "chain_future", _chain_future),
    (PregelLoop, "accept_push", _accept_push),
)

"""Runs each graph task inside a `TaskContext`, with durable interrupts and timeouts."""

import asyncio
import dataclasses
import functools
from contextvars import ContextVar
from typing import Any

from langgraph._internal import _constants as keys
from langgraph._internal._config import patch_config
from langgraph._internal._runnable import RunnableSeq, set_config_context
from langgraph.constants import START
from langgraph.errors import GraphInterrupt, is_invalid_resume
from langgraph.pregel import Pregel, _retry, _runner
from langgraph.pregel._algo import LazyAtomicCounter
from langgraph.pregel._write import ChannelWrite
from langgraph.types import PregelExecutableTask, _interrupt_id

from recibo import CallFailed, Failure
from recibo._internal import runtime_protocol
from recibo.langchain._sync_middleware import enable_sync_middleware
from recibo_contracts.model_tokens import NODE_MODEL_CALL_NAME, find_gateway_error
from recibo_orchestrator.langgraph_integration.interrupts import InterruptHandler
from recibo_orchestrator.langgraph_integration.patches.breakpoints import get_breakpoints
from recibo_orchestrator.langgraph_integration.patches.context import (
    TaskState,
    current_execution,
    current_task_context,
    current_task_state,
)
from recibo_orchestrator.langgraph_integration.retry_state import RetryState
from recibo_orchestrator.langgraph_integration.task_failures import TaskFailureRecorder, delete_failure_records
from recibo_orchestrator.state.task_attempt import current_attempt, in_sync_graph_task, is_stale_attempt
from recibo_orchestrator.state.task_spans import trace_node
from recibo_orchestrator.tasks.asyncio_patches import raise_after
from recibo_orchestrator.tasks.task_context import TaskContext

_step_timeout: ContextVar[float | None] = ContextVar("recibo.step_timeout", default=None)

_original_run_task = _retry.arun_with_retry
_original_run_sync_task = _retry.run_with_retry
_original_watchdog = _retry._run_timeout_watchdog
_original_tick = _runner.PregelRunner.atick
_original_run_node = RunnableSeq.ainvoke


async def _run_task(
    task: PregelExecutableTask, retry_policy: Any, stream: bool = False, configurable: dict[str, Any] | None = None
) -> Any:
    parent = current_task_context.get()
    if parent is None or (task.name == START and all(type(writer) is ChannelWrite for writer in task.writers)):
        return await _original_run_task(task, retry_policy, stream, configurable)
    execution = current_execution.get()
    if execution.is_closed or is_stale_attempt():
        await execution.halt()
    context = _create_task_context(task, parent)
    failure_recorder = TaskFailureRecorder(context, parent, execution.serializer) if context.is_functional else None
    state = TaskState(RetryState(context) if task.retry_policy or retry_policy else None)
    enable_sync_middleware()  # A node may import LangChain only when it runs.
    with (
        trace_node(context.path, task.name),
        current_task_context.set(context),
        current_task_state.set(state),
        current_attempt.set(context.attempt),
        runtime_protocol.current_runtime.set(context if runtime_protocol.current_runtime.get() else None),
        runtime_protocol.enclosing_runtime.set(context),
    ):
        try:
            with context:
                if failure_recorder:
                    failure_recorder.raise_recorded_error()
                result = await _run_with_interrupts(context, task, retry_policy, stream, configurable or {})
                # A `@task` that the node did not await may not have started yet.
                if state.matcher and state.matcher.resolver_task:
                    await state.matcher.resolver_task
                if context.record_matcher:
                    await context.record_matcher.check_all_claimed()
                await execution.withdrawals.finalize_task(context)
            if context.unawaited_calls:
                await asyncio.sleep(0)  # A call that was just wrapped in an asyncio task starts in the next iteration.
            if context.unawaited_calls:
                execution.fail(next(iter(context.unawaited_calls)).close_and_create_error())
                await execution.halt()
            if failure_recorder:
                await failure_recorder.check_outcome(None)
            context.mark_returned()
            return result
        except Exception as error:
            # LangGraph turns a cancelled wait into an error, which an outer node could catch.
            if execution.is_closed or is_stale_attempt():
                await execution.halt()
            if state.retry_state:
                state.retry_state.delete_record()
            delete_failure_records(execution.checkpointer, context.path)
            gateway_failure = _convert_gateway_error(error) if context.model_access else None
            if not parent.path:
                execution.nodes_by_error_id[id(gateway_failure or error)] = task.name
            if failure_recorder:
                await failure_recorder.check_outcome(gateway_failure or error)
            if gateway_failure:
                raise gateway_failure from error
            raise


def _create_task_context(task: PregelExecutableTask, parent: TaskContext) -> TaskContext:
    configurable, subgraph_path = task.config[keys.CONF], ""
    is_functional = _is_functional(task)
    if parent.path and not is_functional:
        namespace = configurable[keys.CONFIG_KEY_CHECKPOINT_NS].rpartition(keys.NS_SEP)[0]
        subgraph_path = parent.subgraphs.get_invocation_path(namespace)
    return TaskContext(
        parent.execution,
        parent,
        task.id,
        task.name,
        configurable[keys.CONFIG_KEY_RUNTIME].execution_info.checkpoint_id,
        is_functional=is_functional,
        is_subgraph=isinstance(getattr(task.proc, "steps", [None])[0], Pregel),
        subgraph_path=subgraph_path,
    )


def _is_functional(task: PregelExecutableTask) -> bool:
    return task.path[-1] is True  # LangGraph marks a `@task` in this way.


def _convert_gateway_error(error: Exception) -> CallFailed | None:
    """Return the `CallFailed` for `error` if a model client raised it for an error response of the gateway."""
    if isinstance(error, CallFailed) or not (gateway_error := find_gateway_error(error)):
        return None
    return CallFailed(NODE_MODEL_CALL_NAME, "", Failure(category=gateway_error[0], message=gateway_error[1]))


def _run_sync_task(task: PregelExecutableTask, retry_policy: Any, configurable: dict[str, Any] | None = None) -> Any:
    """Forbid durable calls in `task`. A replay would skip it once finished, so its calls can't be its caller's."""
    with in_sync_graph_task.set(current_task_context.get() is not None):
        return _original_run_sync_task(task, retry_policy, configurable)


async def _run_with_interrupts(
    context: TaskContext, task: PregelExecutableTask, retry_policy: Any, stream: bool, overrides: dict[str, Any]
) -> Any:
    """Run `task`. An interrupt becomes a question, and the task runs again with the answer.

    The graph never sees the interrupt, so there is no `Command(resume=...)` that could be sent twice.
    """
    configurable = task.config[keys.CONF]
    scratchpad, namespace = configurable[keys.CONFIG_KEY_SCRATCHPAD], configurable[keys.CONFIG_KEY_CHECKPOINT_NS]
    interrupts = InterruptHandler(
        context,
        scratchpad.resume,
        functools.partial(_interrupt_id, namespace),
        current_execution.get().transfer_call_ownership,
    )
    if context.has_history:
        interrupts.replay_recorded_answers()
    retry_state = current_task_state.get().retry_state
    while True:
        adjusted_task = task
        if retry_state:
            remaining_policies = retry_state.get_remaining_policies(task.retry_policy or retry_policy)
            adjusted_task = dataclasses.replace(task, retry_policy=remaining_policies)
        try:
            return await _run_with_timeouts(context, adjusted_task, retry_policy, stream, overrides)
        except GraphInterrupt as interrupt:
            if retry_state:
                retry_state.reset_count()
            loops = context.subgraphs.uncheckpointed_loops
            unsaved_channels = (write[1] for loop in loops for write in loop.checkpoint_pending_writes)
            await interrupts.wait_for_answers(interrupt.args[0], resumable=keys.INTERRUPT not in unsaved_channels)
        except ValueError as error:
            if not (is_invalid_resume(error) and interrupts.reject_latest_answer(error)):
                raise
        context.restart()
        counters = {"interrupt_counter": LazyAtomicCounter(), "subgraph_counter": LazyAtomicCounter()}
        overrides = overrides | {
            keys.CONFIG_KEY_RESUMING: True,
            keys.CONFIG_KEY_RESUME_MAP: interrupts.subgraph_answers,
            keys.CONFIG_KEY_SCRATCHPAD: dataclasses.replace(scratchpad, **counters),
        }


# Do not rename this function: its name is hashed into the call id of the timeout's timer.
async def _run_with_timeouts(context: TaskContext, task: PregelExecutableTask, *arguments: Any) -> Any:
    """Apply the graph's `step_timeout` to each task of the step, where it can be durable."""
    context.set_idle_timeout(task.timeout is not None and task.timeout.idle_timeout is not None)
    try:
        if _is_functional(task) or not (seconds := _step_timeout.get()):
            return await _original_run_task(task, *arguments)
        async with asyncio.timeout(seconds):
            return await _original_run_task(task, *arguments)
    finally:
        context.set_idle_timeout(False)


def _run_step(runner: Any, tasks: Any, *, timeout: float | None = None, **options: Any) -> Any:
    if current_task_context.get() is None:
        return _original_tick(runner, tasks, timeout=timeout, **options)
    _step_timeout.set(timeout)
    step = _original_tick(runner, tasks, **options)
    return breakpoints.run_step(step) if (breakpoints := get_breakpoints(runner)) else step


async def run_watchdog(run_timeout_s: float) -> None:
    """Enforce a node's `run_timeout`, with a durable timer inside a flow."""
    await (_original_watchdog if current_task_context.get() is None else raise_after)(run_timeout_s)


async def _run_node(node: RunnableSeq, input: Any, config: Any = None, **options: Any) -> Any:
    """Skip the start and end events of a node that has no callback handler. They take a tenth of a step's time."""
    callbacks = config and config.get("callbacks")
    if current_task_context.get() is None or getattr(callbacks, "handlers", True):
        return await _original_run_node(node, input, config, **options)
    config = patch_config(config, callbacks=callbacks)
    with set_config_context(config) as context:
        output = await asyncio.create_task(node.steps[0].ainvoke(input, config, **options), context=context)
    for writer in node.steps[1:]:
        output = await writer.ainvoke(output, config)
    return output


PATCHES = (
    (_runner, "arun_with_retry", _run_task),
    (_runner, "run_with_retry", _run_sync_task),
    (_retry, "_run_timeout_watchdog", run_watchdog),
    (_runner.PregelRunner, "atick", _run_step),
    (RunnableSeq, "ainvoke", _run_node),
)

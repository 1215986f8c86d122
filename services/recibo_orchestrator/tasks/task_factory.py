"""Observes the asyncio tasks that graph tasks create. Only a task factory learns which task created one, and when."""

import asyncio
import functools
from contextvars import Context, copy_context
from typing import Any

from recibo._internal import runtime_protocol
from recibo_orchestrator.state.branches import Branch, fork_branch
from recibo_orchestrator.tasks.protocols import TaskServices
from recibo_orchestrator.tasks.task_context import TaskContext
from recibo_platform.runtime.event_loop import LOOP_STOPPING_ERRORS


def install_task_factory() -> None:
    """Set the task factory of the running event loop. Call this once, before the loop runs an execution."""
    asyncio.get_running_loop().set_task_factory(_create_task)


def get_node_name(task: asyncio.Task[Any] | None) -> str | None:
    """Return `FLOW/NODE` for the graph task to which `task` belongs, or `FLOW` outside a node, as in a reducer."""
    context = task.get_context() if task else Context()
    task_context = context.get(runtime_protocol.enclosing_runtime) or context.get(runtime_protocol.current_runtime)
    if not isinstance(task_context, TaskContext):
        return None
    return f"{task_context.execution.flow.name}/{task_context.node}".removesuffix("/")


def _create_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, *, context: Context | None = None, **options: Any
) -> asyncio.Task[Any]:
    task_context: Any = runtime_protocol.enclosing_runtime.get()
    if task_context is None:
        return asyncio.Task(coroutine, loop=loop, context=context, **options)
    context = copy_context() if context is None else context
    parent_branch = fork_branch(context, getattr(coroutine, "__qualname__", ""))
    task = asyncio.Task(coroutine, loop=loop, context=context, **options)
    execution: TaskServices = task_context.execution
    execution.tasks.add_asyncio_task(task)
    task.add_done_callback(functools.partial(_handle_task_done, execution, parent_branch))
    return task


def _handle_task_done(execution: TaskServices, parent_branch: Branch | None, task: asyncio.Task[Any]) -> None:
    execution.tasks.remove_asyncio_task(task)
    # `sys.exit()` ends the execution even if nothing awaits its task. `exception()` would suppress asyncio's log of
    # any other lost error.
    if isinstance(error := task._exception, LOOP_STOPPING_ERRORS):
        execution.fail(error)
    if parent_branch:
        parent_branch.record_child_result(task)

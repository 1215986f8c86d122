"""Makes a LangChain tool replay its durable calls when it runs again for the same tool call."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Generator
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from recibo._internal import runtime_protocol
from recibo._internal.span_content import is_capture_enabled
from recibo._internal.sync_bridge import get_running_loop_or_none
from recibo_orchestrator.deduplication.reuse_notices import add_reuse_notices
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.state.task_attempt import current_attempt, is_stale_attempt
from recibo_orchestrator.state.task_spans import TaskSpan, trace_tool
from recibo_orchestrator.state.tool_runs import ToolRun, current_tool_run


@contextlib.contextmanager
def _track_run(graph_task: GraphTask, tool_name: str, tool_call_id: str, arguments: Any) -> Generator[ToolRun]:
    allocator = graph_task.call_ids.get_allocator()
    tool_run = ToolRun(graph_task.call_ids, allocator, arguments)
    same_id_runs = allocator.tool_runs[tool_name, tool_call_id]
    previous_run = next((run for run in reversed(same_id_runs) if run.is_retried_by(arguments)), None)
    same_id_runs.append(tool_run)
    if previous_run:
        same_id_runs.remove(previous_run)
        if not _has_unmatched_format_1_calls(graph_task):
            tool_run.replace_run(previous_run)
    with current_tool_run.set(tool_run), current_attempt.set(tool_run.attempt), _expect_calls(graph_task, tool_run):
        try:
            yield tool_run
        except asyncio.CancelledError:
            tool_run.record_cancellation()
            raise


def _has_unmatched_format_1_calls(graph_task: GraphTask) -> bool:
    """Format 1 allocated new indexes to each run of a tool, so a retry needs new indexes to find those calls."""
    history = graph_task.execution.call_history
    return any(
        entry.owner_path.startswith(graph_task.path)
        and (not entry.is_requested or entry.id in history.unreplayed_effects)
        for entry in history.format_1_entries
    )


@contextlib.contextmanager
def _expect_calls(graph_task: GraphTask, tool_run: ToolRun) -> Generator[None]:
    """Block new effects until `tool_run` has requested the effects of the earlier runs again, or has ended."""
    entries = list(tool_run.entries)

    def start_expecting() -> None:
        if not is_stale_attempt():
            graph_task.execution.call_history.expect_replay(entries)

    def stop_expecting() -> None:
        # If this run was superseded, the next run of the tool or of the graph task expects the same entries.
        for entry in () if is_stale_attempt() else entries:
            graph_task.execution.call_history.mark_replayed(entry)

    if not entries:
        yield
        return
    _call_on_loop(graph_task.loop, start_expecting)
    try:
        yield
    finally:
        _call_on_loop(graph_task.loop, stop_expecting)


def _call_on_loop(loop: asyncio.AbstractEventLoop, function: Callable[[], None]) -> None:
    """Call `function` on `loop` before any durable call that the current thread makes later."""
    if get_running_loop_or_none() is loop:
        function()
    else:
        loop.call_soon_threadsafe(function)


_original_run = BaseTool.run
_original_arun = BaseTool.arun


def _get_graph_task() -> GraphTask | None:
    return None if is_stale_attempt() else cast("GraphTask | None", runtime_protocol.enclosing_runtime.get())


def _record_arguments(span: TaskSpan | None, tool: BaseTool, tool_input: Any) -> None:
    if span and is_capture_enabled():
        # The other arguments are injected, such as the graph's state and context.
        is_mapping = isinstance(tool_input, dict)
        span.record_tool_arguments(
            {name: tool_input[name] for name in tool.args if name in tool_input} if is_mapping else tool_input
        )


def _record_output(tool_run: ToolRun, span: TaskSpan | None, tool_call_id: str, output: Any) -> None:
    is_message = isinstance(output, ToolMessage)
    is_success = not (is_message and output.status == "error")
    tool_run.record_outcome(is_success)
    add_reuse_notices(output, tool_call_id, list(tool_run.entries), tool_run.reused_failures)
    if span:
        span.record_tool_result(output.content if is_message else None, is_success)


@functools.wraps(_original_run)
def _run_tool(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
    if not ((tool_call_id := options.get("tool_call_id")) and (graph_task := _get_graph_task())):
        return _original_run(tool, tool_input, *args, **options)
    with (
        trace_tool(tool.name, tool_call_id) as span,
        _track_run(graph_task, tool.name, tool_call_id, tool_input) as tool_run,
    ):
        _record_arguments(span, tool, tool_input)
        output = _original_run(tool, tool_input, *args, **options)
        _record_output(tool_run, span, tool_call_id, output)
        return output


@functools.wraps(_original_arun)
async def _arun_tool(tool: BaseTool, tool_input: Any, *args: Any, **options: Any) -> Any:
    if not ((tool_call_id := options.get("tool_call_id")) and (graph_task := _get_graph_task())):
        return await _original_arun(tool, tool_input, *args, **options)
    with (
        trace_tool(tool.name, tool_call_id) as span,
        _track_run(graph_task, tool.name, tool_call_id, tool_input) as tool_run,
    ):
        _record_arguments(span, tool, tool_input)
        output = await _original_arun(tool, tool_input, *args, **options)
        _record_output(tool_run, span, tool_call_id, output)
        return output


PATCHES = ((BaseTool, "run", _run_tool), (BaseTool, "arun", _arun_tool))

"""Corrects how a graph continues from a stored checkpoint, after a park, a crash or a failed turn."""

from types import SimpleNamespace
from typing import Any

from langgraph._internal import _constants as keys
from langgraph._internal._config import patch_configurable
from langgraph._internal._typing import MISSING
from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop

from recibo_contracts.graph_compatibility import PENDING_METADATA_KEY
from recibo_orchestrator.conversations.continuation import close_turn, is_scheduling_channel
from recibo_orchestrator.langgraph_integration.patches import turns
from recibo_orchestrator.langgraph_integration.patches.context import current_execution, current_task_context
from recibo_orchestrator.langgraph_integration.patches.subgraphs import get_invocation_match
from recibo_orchestrator.langgraph_integration.patches.untracked_channels import restore_values
from recibo_orchestrator.langgraph_integration.private_api import ERROR_CHANNEL, LAST_STEP_KEY, is_per_task_namespace
from recibo_orchestrator.langgraph_integration.stored_errors import restore_error
from recibo_platform.engine.executions.failed_turns import FailedTurn

_original_first = PregelLoop._first
_original_match_cached_writes = AsyncPregelLoop.amatch_cached_writes
_original_resume_handlers = PregelLoop._resume_error_handlers_if_applicable


def _prepare_first_step(loop: Any, **options: Any) -> Any:
    context = current_task_context.get()
    if context is None:
        return _original_first(loop, **options)
    if match := get_invocation_match(loop):
        loop.stack.callback(match.mark_finished)
    turn = current_execution.get().turn
    turns.extend_loop(loop, turn.options, is_root=not context.path)
    if start := turn.take_start():
        if not start.keeps_finished_writes:
            loop.checkpoint_pending_writes.clear()
        # If no task is pending, an open tool call is for the client, whose input answers it.
        if (failed := start.interrupted_turn) and (
            loop.checkpoint_metadata.get(PENDING_METADATA_KEY) or not failed.is_abandoned
        ):
            _close_failed_turn(loop, failed)
        turns.prepare_start(loop, start)
    metadata = loop.checkpoint_metadata
    if loop._has_persisted_parent:
        configurable = loop.config[keys.CONF]
        # What a subgraph saved under other parents is from an earlier run of it, so there is nothing to resume.
        is_same_run = metadata.get("parents") == configurable.get(keys.CONFIG_KEY_CHECKPOINT_MAP, {})
        if (
            loop.is_nested
            and loop.input is not None
            and (not is_same_run or is_per_task_namespace(configurable[keys.CONFIG_KEY_CHECKPOINT_NS]))
        ):
            loop.config = patch_configurable(loop.config, {keys.CONFIG_KEY_RESUMING: is_same_run})
    restore_values(loop, context.node)
    loop.checkpoint_config[keys.CONF][LAST_STEP_KEY] = loop.stop
    updated_channels = _original_first(loop, **options)
    if start and start.command and turn.options:
        turns.put_first_checkpoint(loop, start.command, skips_breakpoint=turn.options.skips_breakpoint)
        return None  # Any node may be pending.
    if loop.checkpoint_metadata is metadata:  # The graph has resumed, so its step limit must not be reset.
        loop.stop = loop.checkpoint_config[keys.CONF][LAST_STEP_KEY] = metadata.get(LAST_STEP_KEY, loop.stop)
    return updated_channels


def _close_failed_turn(loop: Any, turn: FailedTurn) -> None:
    """Keep the state of `turn`, whose checkpoint the root graph has loaded, and drop its pending work."""
    pending_writes = loop.checkpoint_pending_writes
    cleared = set(filter(is_scheduling_channel, loop.checkpoint["channel_values"]))
    for name in cleared & loop.channels.keys():
        loop.channels[name] = loop.specs[name].from_checkpoint(MISSING)
    failed_tasks = {task_id for task_id, name, _ in pending_writes if name == ERROR_CHANNEL}
    changed = close_turn(turn, loop.channels, (write[1:] for write in pending_writes if write[0] not in failed_tasks))
    turns.increment_versions(loop, cleared | changed)
    # LangGraph stores a snapshot of each DeltaChannel that has a pending write when new input arrives.
    pending_writes += [("failed-turn", name, None) for name in changed]


async def _match_cached_writes(loop: Any) -> Any:
    """Exclude the tasks that have made a call from the node cache, which another run may have filled meanwhile."""
    context = current_task_context.get()
    if context is None or loop.cache is None:
        return await _original_match_cached_writes(loop)
    started_ids = {task_id for path in context.execution.call_history.entries_by_task for task_id in path.split("/")}
    tasks = {task_id: task for task_id, task in loop.tasks.items() if task_id not in started_ids}
    loop_view: Any = SimpleNamespace(cache=loop.cache, tasks=tasks)
    return await _original_match_cached_writes(loop_view)


def _resume_handlers(loop: Any) -> None:
    """Restore stored errors, and keep LangGraph from running an error handler that has already finished."""
    earlier_ids, writes = set(loop.tasks), loop.checkpoint_pending_writes
    for index, (task_id, channel, value) in enumerate(writes):
        if channel == ERROR_CHANNEL and isinstance(value, BaseException):
            writes[index] = (task_id, channel, restore_error(value))
    _original_resume_handlers(loop)
    if current_task_context.get():
        handlers = {task_id: task for task_id, task in loop.tasks.items() if task_id not in earlier_ids}
        loop._reapply_writes_to_succeeded_nodes(handlers)


PATCHES = (
    (PregelLoop, "_first", _prepare_first_step),
    (AsyncPregelLoop, "amatch_cached_writes", _match_cached_writes),
    (PregelLoop, "_resume_error_handlers_if_applicable", _resume_handlers),
)

"""Starts the root graph from another turn's checkpoint, and applies commands and amendments to it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.constants import START
from langgraph.pregel._algo import PregelTaskWrites, apply_writes
from langgraph.pregel._io import map_command
from langgraph.pregel._loop import AsyncPregelLoop
from langgraph.pregel._messages import ensure_message_ids

from recibo_contracts.turn_options import Amendment, Breakpoints, StateCommand, TurnOptions, format_amendment_prefix
from recibo_orchestrator.conversations.continuation import replace_history
from recibo_orchestrator.conversations.effect_notices import EffectEvidence, add_notices
from recibo_orchestrator.conversations.turn_start import TurnStart
from recibo_orchestrator.langgraph_integration.patches import breakpoints
from recibo_orchestrator.langgraph_integration.patches.context import current_execution
from recibo_orchestrator.langgraph_integration.state_updates import build_graph_command
from recibo_platform.engine.executions.failed_turns import TurnCall

_BREAKPOINTS_RECORD_PREFIX = "breakpoints/"
_COMMAND_ATTRIBUTE = "recibo_command"


def extend_loop(loop: Any, options: TurnOptions | None, *, is_root: bool) -> None:
    """Give `loop` durable breakpoints, and what the Agent Server API needs in order to read its states."""
    if options and loop._delta_channel_names:
        _snapshot_delta_channels(loop)
    if options and is_root and (options.breakpoints.before or options.breakpoints.after):
        breakpoints.ensure_breakpoints(loop).set_requested(options.breakpoints)
    elif (loop.interrupt_before or loop.interrupt_after) and isinstance(loop, AsyncPregelLoop):
        breakpoints.ensure_breakpoints(loop)


def prepare_start(loop: Any, start: TurnStart) -> None:
    """Change the state that `loop` has loaded, before LangGraph applies the input or resumes."""
    # The checkpoint may have other children, which would read any write that this run stored with it.
    loop._loaded_latest = False
    if start.command is None:
        _report_calls(loop, start.unreported_calls, precedes_input=True)
    else:
        _apply_command(loop, start.command, start.unreported_calls, start.conversation_calls)
    # LangGraph stores a snapshot of each DeltaChannel that has a pending write when new input arrives.
    loop.checkpoint_pending_writes += [
        ("turn-start", name, None) for name in loop._delta_channel_names if start.command is None
    ]


def put_first_checkpoint(loop: Any, command: StateCommand, *, skips_breakpoint: bool) -> None:
    """Give a run without an input a checkpoint of its own, so that its tasks and calls have new ids."""
    metadata: dict[str, Any] = {"source": "fork"}
    if skips_breakpoint or loop.checkpoint_metadata.get(breakpoints.METADATA_KEY):
        metadata[breakpoints.METADATA_KEY] = not skips_breakpoint
    loop.updated_channels = None
    loop._delta_channels_forced_snapshot.update(loop._delta_channel_names)
    loop._put_checkpoint(metadata)
    vars(loop)[_COMMAND_ATTRIBUTE] = command


async def finish_start(loop: Any) -> None:
    """Complete the start or the recovery of the root graph, which has loaded its checkpoint."""
    if command := vars(loop).pop(_COMMAND_ATTRIBUTE, None):
        await loop._put_checkpoint_fut  # The first step's calls and writes must belong to that checkpoint.
        if command.resume is not None:
            loop.put_writes(keys.NULL_TASK_ID, [(keys.RESUME, command.resume)])
    elif current_execution.get().checkpointer.step_records:
        await _apply_amendments(loop)


async def _apply_amendments(loop: Any) -> None:
    """Apply what resuming runs have stored for the current step. The tasks keep their ids, and so their calls."""
    execution = current_execution.get()
    records, prefix = execution.checkpointer.step_records, format_amendment_prefix(execution.id)
    breakpoints_key = _BREAKPOINTS_RECORD_PREFIX + execution.id
    amendments = [
        Amendment.model_validate_json(records[key])
        for key in sorted(records)
        if key.startswith(prefix) and records[key]
    ]
    for amendment in amendments:
        calls = await execution.turn.load_conversation_calls() if amendment.command.update else ()
        if amendment.command.update or amendment.command.goto:
            _apply_command(loop, amendment.command, (), calls)
            loop._delta_channels_forced_snapshot.update(loop._delta_channel_names)
            loop.updated_channels = None
    if amendments:
        requested = amendments[-1].breakpoints
        breakpoints.ensure_breakpoints(loop).set_requested(requested, loop.checkpoint["id"])
    elif breakpoints_key in records:
        requested = Breakpoints.model_validate_json(records[breakpoints_key])
        breakpoints.ensure_breakpoints(loop).set_requested(requested)
    else:
        return
    execution.checkpointer.set_execution_record(breakpoints_key, requested.model_dump_json())


def _snapshot_delta_channels(loop: Any) -> None:
    """Store each `DeltaChannel` whole whenever it changes, because the API reads states without their reducers."""
    put_checkpoint, unstored_names = loop._put_checkpoint, set(loop._delta_channel_names)

    def put_with_snapshots(metadata: dict[str, Any]) -> None:
        names = unstored_names.union(loop.updated_channels or ()).intersection(loop._delta_channel_names)
        loop._delta_channels_forced_snapshot.update(names)
        unstored_names.clear()
        put_checkpoint(metadata)

    loop._put_checkpoint = put_with_snapshots


def _apply_command(
    loop: Any, command: StateCommand, unreported_calls: Sequence[TurnCall], conversation_calls: Sequence[TurnCall]
) -> None:
    evidence = EffectEvidence(_read_values(loop) if conversation_calls else {})
    writes = [(channel, value) for _, channel, value in map_command(build_graph_command(command))]
    ensure_message_ids(loop.specs, writes, start_keys=loop.start_keys)
    if writes:
        task = PregelTaskWrites((), keys.INPUT, writes, [])
        apply_writes(loop.checkpoint, loop.channels, [task], loop.checkpointer_get_next_version, loop.trigger_to_nodes)
    hidden_calls = evidence.list_hidden_calls(_read_values(loop), conversation_calls) if conversation_calls else []
    has_pending_input = START in loop.channels and loop.channels[START].is_available()
    _report_calls(loop, [*unreported_calls, *hidden_calls], precedes_input=has_pending_input)


def _read_values(loop: Any) -> Mapping[str, Any]:
    return {name: channel.get() for name, channel in loop.channels.items() if channel.is_available()}


def _report_calls(loop: Any, calls: Sequence[TurnCall], *, precedes_input: bool) -> None:
    histories = add_notices(_read_values(loop), calls, precedes_input=precedes_input)
    increment_versions(loop, [name for name in histories if replace_history(loop.channels, name, histories[name])])


def increment_versions(loop: Any, channel_names: Collection[str]) -> None:
    """A channel is stored under its version, so without a new one a resume would load the old value."""
    versions = loop.checkpoint["channel_versions"]
    version = loop.checkpointer_get_next_version(max(versions.values(), default=None), None)
    versions.update(dict.fromkeys(channel_names, version))

"""Passes the values that LangGraph omits from checkpoints and writes to `UntrackedValues`, and restores them."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterable
from typing import Any

from langgraph._internal import _constants as keys
from langgraph.channels import UntrackedValue
from langgraph.constants import START
from langgraph.pregel._loop import PregelLoop, SyncPregelLoop
from langgraph.pregel._task_status import CONTROL_WRITES
from langgraph.types import Command, Send
from pydantic import BaseModel

from recibo_orchestrator.langgraph_integration.patches.context import (
    current_execution,
    current_task_context,
    is_durable_graph,
)
from recibo_orchestrator.langgraph_integration.untracked_values import UntrackedItem, UntrackedValues

_RECORD_KEY = "recibo_untracked"

_original_put_checkpoint = PregelLoop._put_checkpoint
_original_put_writes = PregelLoop.put_writes


def _get_untracked_values(loop: Any) -> UntrackedValues | None:
    """Return the execution's untracked values, if `loop` is durable and may hold any."""
    if current_task_context.get() is None:
        return None
    untracked = current_execution.get().untracked_values
    may_hold_values = loop._has_untracked_channels or untracked.channel_names
    return untracked if may_hold_values and is_durable_graph(loop.checkpointer, loop.durability, loop.config) else None


def _list_untracked_items(loop: Any, values: Iterable[tuple[str, Any]]) -> list[UntrackedItem]:
    """Return what LangGraph omits when it saves `values`, which are pairs of a channel and a value or a `Send`."""
    items, send_indexes = [], itertools.count()
    for channel, value in values:
        if channel == keys.TASKS:
            index, argument = next(send_indexes), getattr(value, "arg", None)
            pairs = _get_fields(argument).items()
            items += [
                UntrackedItem(name, index, field_value) for name, field_value in pairs if is_untracked(loop, name)
            ]
        elif is_untracked(loop, channel):
            items.append(UntrackedItem(channel, None, value))
    return items


def is_untracked(loop: Any, channel: str) -> bool:
    return isinstance(loop.specs.get(channel), UntrackedValue)


def _get_fields(state: Any) -> dict[str, Any]:
    """Return the fields of `state` if it is a dict, a Pydantic model or a dataclass."""
    if isinstance(state, BaseModel):
        return dict(state)
    if dataclasses.is_dataclass(state) and not isinstance(state, type):
        return {field.name: getattr(state, field.name, None) for field in dataclasses.fields(state)}
    return state if isinstance(state, dict) else {}


def _replace_fields(state: Any, fields: dict[str, Any]) -> Any:
    """Return a copy of `state` with `fields`, without running its validators."""
    if isinstance(state, dict):
        return state | fields
    if isinstance(state, BaseModel):
        return state.model_copy(update=fields)
    replaced = copy.copy(state)
    for name, value in fields.items():
        object.__setattr__(replaced, name, value)
    return replaced


def _omit_fields(state: Any, names: list[str]) -> Any:
    """Return `state` without the values of `names`. A model or a dataclass has `None` in their place."""
    if not names:
        return state
    if isinstance(state, dict):
        return {name: value for name, value in state.items() if name not in names}
    return _replace_fields(state, dict.fromkeys(names))


def _omit_from_send(loop: Any, send: Any) -> Any:
    """LangGraph omits the untracked fields of a `Send` only if its argument is a dict."""
    names = [name for name in _get_fields(getattr(send, "arg", None)) if is_untracked(loop, name)]
    return Send(send.node, _omit_fields(send.arg, names), timeout=send.timeout) if names else send


def _restore_send(send: Send, item: UntrackedItem) -> None:
    send.arg = _replace_fields(send.arg, {item.channel: item.value})


def _get_untracked_fields(loop: Any, untracked: UntrackedValues, input: Any) -> dict[str, Any]:
    """Return the fields of `input` that belong to an untracked channel of this graph or of its callers."""
    return {
        name: value
        for name, value in _get_fields(input).items()
        if is_untracked(loop, name) or (name not in loop.specs and name in untracked.channel_names)
    }


def _put_checkpoint(loop: Any, metadata: Any) -> None:
    untracked = _get_untracked_values(loop)
    if untracked is None:
        _original_put_checkpoint(loop, metadata)
        return
    namespace = loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_NS, "")
    values = {name: channel.get() for name, channel in loop.channels.items() if _is_filled(loop, name)}
    sends = [(keys.TASKS, send) for send in values.pop(keys.TASKS, ())]
    untracked.begin_step(namespace)
    if items := _list_untracked_items(loop, [*values.items(), *sends]):
        metadata[_RECORD_KEY] = untracked.dump_items(namespace, f"step {loop.step}", items)
    channels, replacements = loop.channels, {}
    # LangGraph would store the untracked fields of the input. A replay passes the input again.
    if omitted := _get_untracked_fields(loop, untracked, values.get(START)):
        replacements[START] = channels[START].from_checkpoint(_omit_fields(values[START], list(omitted)))
    if sends:
        replacements[keys.TASKS] = channels[keys.TASKS].from_checkpoint(
            [_omit_from_send(loop, send) for _, send in sends]
        )
    originals = {name: channels[name] for name in replacements}
    channels.update(replacements)
    try:
        _original_put_checkpoint(loop, metadata)
    finally:
        channels.update(originals)


def _is_filled(loop: Any, channel: str) -> bool:
    return (channel in (START, keys.TASKS) or is_untracked(loop, channel)) and loop.channels[channel].is_available()


def _put_writes(loop: Any, task_id: str, writes: Any, *, cached: bool = False) -> None:
    untracked = _get_untracked_values(loop)
    has_finished = not any(channel == keys.ERROR for channel, _ in writes) if untracked else False
    if untracked and has_finished and (items := _list_untracked_items(loop, writes)):
        rows = untracked.dump_items(loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_NS, ""), task_id, items)
        put_record = functools.partial(
            current_execution.get().checkpointer.put_step_record, f"{_RECORD_KEY}/{task_id}", rows
        )
        if isinstance(loop, SyncPregelLoop):
            current_execution.get().loop.call_soon_threadsafe(put_record)
        else:
            put_record()
        if all(is_untracked(loop, channel) for channel, _ in writes):  # With no stored write, it would run again.
            writes = [*writes, (keys.NO_WRITES, None)]
        writes = [(name, _omit_from_send(loop, value) if name == keys.TASKS else value) for name, value in writes]
    _original_put_writes(loop, task_id, writes, cached=cached)


def restore_values(loop: Any, node: str) -> None:
    """Restore what LangGraph omitted from the checkpoint and the pending writes that `loop` resumes from."""
    untracked = _get_untracked_values(loop)
    if untracked is None or not _is_resuming(loop):
        return
    namespace, metadata = loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_NS, ""), loop.checkpoint_metadata
    for item in untracked.load_items(namespace, f"step {metadata['step']}", metadata.get(_RECORD_KEY, []), node):
        if item.send_index is not None:
            _restore_send(loop.channels[keys.TASKS].get()[item.send_index], item)
        elif is_untracked(loop, item.channel):
            loop.channels[item.channel].update([item.value])
    writes = loop.checkpoint_pending_writes
    for task_id in dict.fromkeys(write[0] for write in writes if write[1] not in CONTROL_WRITES):
        rows = current_execution.get().checkpointer.step_records.get(f"{_RECORD_KEY}/{task_id}", [])
        for item in untracked.load_items(namespace, task_id, rows, node):
            if item.send_index is not None:
                sends = [write[2] for write in writes if write[:2] == (task_id, keys.TASKS)]
                _restore_send(sends[item.send_index], item)
            elif is_untracked(loop, item.channel):
                writes.append((task_id, item.channel, item.value))
    start = loop.channels.get(START)
    omitted = _get_untracked_fields(loop, untracked, loop.input)
    if omitted and start and start.is_available() and type(start.get()) is type(loop.input):
        start.value = _replace_fields(start.get(), omitted)


def _is_resuming(loop: Any) -> bool:
    """Return what `PregelLoop._first` is about to decide."""
    run_id = loop.config.get("metadata", {}).get("run_id")
    is_same_run = not loop.is_nested and run_id == loop.checkpoint_metadata.get("run_id")
    by_input = loop.input is None or isinstance(loop.input, Command) or is_same_run
    return bool(loop.checkpoint["channel_versions"] and loop.config[keys.CONF].get(keys.CONFIG_KEY_RESUMING, by_input))


PATCHES = ((PregelLoop, "_put_checkpoint", _put_checkpoint), (PregelLoop, "put_writes", _put_writes))

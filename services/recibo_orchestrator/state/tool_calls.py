"""Collects the effects that each tool call of a `ToolNode` requests, so that a failed tool call can report them."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from recibo_orchestrator.state.call_history import SIDE_EFFECT_KINDS, CallEntry


@dataclass
class ToolCall:
    """One tool call of a `ToolNode`, including its middleware and every retry."""

    history: Any
    """The messages in the input of the `ToolNode`."""
    outer_call: ToolCall | None
    entries: dict[CallEntry, None] = field(default_factory=dict)


_current_tool_call: ContextVar[ToolCall | None] = ContextVar("recibo.tool_call", default=None)


@contextlib.contextmanager
def track_tool_call(state: Any, messages_key: str) -> Generator[Iterable[CallEntry]]:
    """Yield the collection that receives the tool call's durable calls. `state` is the input of its `ToolNode`."""
    history = state.get(messages_key) if isinstance(state, Mapping) else getattr(state, messages_key, state)
    with _current_tool_call.set(tool_call := ToolCall(history, _current_tool_call.get())):
        yield tool_call.entries


def add_to_tool_calls(entry: CallEntry) -> None:
    """Record that the enclosing tool calls requested `entry`."""
    for tool_call in iterate_tool_calls() if entry.kind in SIDE_EFFECT_KINDS else ():
        tool_call.entries[entry] = None


def iterate_tool_calls() -> Iterator[ToolCall]:
    tool_call = _current_tool_call.get()
    while tool_call:
        yield tool_call
        tool_call = tool_call.outer_call

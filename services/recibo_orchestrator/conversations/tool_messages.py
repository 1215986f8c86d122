"""Finds the tool messages in a tool's output."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command


def iterate_tool_messages(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the mutable fields of each tool message in `value`, which is a tool's output or a part of it."""
    match value:
        case ToolMessage():
            yield vars(value)
        case {"tool_call_id": _}:
            yield value
        case Command():
            yield from iterate_tool_messages(getattr(value.update, "__dict__", value.update))
        case dict():
            yield from iterate_tool_messages(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from iterate_tool_messages(item)

"""Converts the messages and message chunks that a graph emits to AG-UI's text and tool call events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ag_ui import core as ag_ui
from pydantic_core import to_json

from recibo_api.a2a.input_mapping import extract_text
from recibo_api.ag_ui.messages import StoredMessage, get_role, list_tool_calls


@dataclass
class _OpenMessage:
    has_text: bool = False
    tool_call_ids: dict[Any, str] = field(default_factory=dict)
    """By the `index` of their chunks, because only a call's first chunk has its id."""


class MessageStream:
    """Ends everything that it starts, as the protocol requires, and sends no message that the client already has."""

    def __init__(self, known_ids: Iterable[str]) -> None:
        self._known_ids = set(known_ids)
        self._open_messages: dict[str, _OpenMessage] = {}

    def convert_message(self, message: StoredMessage) -> Iterator[ag_ui.BaseEvent]:
        id, role = message.get("id"), get_role(message)
        if not id or id in self._known_ids:
            return
        if role == "tool":
            self._known_ids.add(id)
            text = extract_text(message["content"])
            yield ag_ui.ToolCallResultEvent(message_id=id, tool_call_id=message["tool_call_id"], content=text)
        elif role == "assistant":
            is_chunk = message["type"] == "AIMessageChunk"
            if is_chunk or id not in self._open_messages:
                yield from self._convert_content(id, message, is_chunk)
            if not is_chunk or message.get("chunk_position") == "last":
                yield from self._end_message(id)

    def end_open_messages(self) -> Iterator[ag_ui.BaseEvent]:
        for id in list(self._open_messages):
            yield from self._end_message(id)

    def _convert_content(self, id: str, message: StoredMessage, is_chunk: bool) -> Iterator[ag_ui.BaseEvent]:
        open_message = self._open_messages.setdefault(id, _OpenMessage())
        if text := extract_text(message["content"]):
            if not open_message.has_text:
                open_message.has_text = True
                yield ag_ui.TextMessageStartEvent(message_id=id, role="assistant")
            yield ag_ui.TextMessageContentEvent(message_id=id, delta=text)
        chunks = (
            message.get("tool_call_chunks", ())
            if is_chunk
            else [call | {"args": to_json(call["args"]).decode()} for call in list_tool_calls(message)]
        )
        for chunk in chunks:
            key = chunk.get("id") if chunk.get("index") is None else chunk["index"]
            if key not in open_message.tool_call_ids and chunk.get("id") and chunk.get("name"):
                open_message.tool_call_ids[key] = chunk["id"]
                yield ag_ui.ToolCallStartEvent(
                    tool_call_id=chunk["id"], tool_call_name=chunk["name"], parent_message_id=id
                )
            if key in open_message.tool_call_ids and chunk.get("args"):
                yield ag_ui.ToolCallArgsEvent(tool_call_id=open_message.tool_call_ids[key], delta=chunk["args"])

    def _end_message(self, id: str) -> Iterator[ag_ui.BaseEvent]:
        open_message = self._open_messages.pop(id)
        self._known_ids.add(id)
        if open_message.has_text:
            yield ag_ui.TextMessageEndEvent(message_id=id)
        for tool_call_id in open_message.tool_call_ids.values():
            yield ag_ui.ToolCallEndEvent(tool_call_id=tool_call_id)

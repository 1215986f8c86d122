"""Builds a response or its stream events, in the Responses format, from a chat completion or its chunks."""

import itertools
import time
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from recibo_gateway.translation.fields import Json, omit_fields, select_fields

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED_PARAMETERS = (
    *("instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "reasoning", "temperature", "text"),
    *("tool_choice", "tools", "top_p"),
)


class _TextKind(NamedTuple):
    """The names that the items, parts and events of one kind of text have."""

    item_type: str
    part_type: str
    text_field: str
    text_event: str
    part_event: str = "content_part"
    parts_field: str = "content"


_TEXT = _TextKind("message", "output_text", "text", "output_text")
_REFUSAL = _TextKind("message", "refusal", "refusal", "refusal")
_REASONING = _TextKind(
    "reasoning", "summary_text", "text", "reasoning_summary_text", "reasoning_summary_part", "summary"
)
_KINDS_BY_DELTA_FIELD = {"reasoning": _REASONING, "content": _TEXT, "refusal": _REFUSAL}


def build_response(request: Json, completion: Json) -> Json:
    """Return the response to the Responses request `request`, given the provider's `completion`."""
    choice = completion["choices"][0]
    tool_calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls") or ())]
    delta = choice["message"] | {"tool_calls": tool_calls}
    builder = ResponseEventBuilder(request)
    builder.add_chunk(
        completion | {"choices": [{"delta": delta, "finish_reason": choice.get("finish_reason") or "stop"}]}
    )
    response: Json = builder.finish_stream()[-1]["response"]
    return response


class ResponseEventBuilder:
    """Translates one stream. It returns no event before the first content, so fallback remains possible until then."""

    def __init__(self, request: Json) -> None:
        self._response: Json = {
            "id": _generate_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": request.get("model"),
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        } | select_fields(request, *_ECHOED_PARAMETERS)
        # OpenAI also omits a summary that was not requested. Pydantic AI would send one back as the assistant's text.
        self._includes_summary = bool((request.get("reasoning") or {}).get("summary"))
        self._sequence_numbers = itertools.count()
        self._items: list[_OutputItem] = []
        self._open_text: _TextItem | None = None
        self._tool_calls: dict[int, _ToolCallItem] = {}
        """By the `index` in the chunks. A tool call stays open, because a provider may interleave several."""
        self._is_started = False
        self._finish_reason: str | None = None
        self._usage: Json | None = None

    def add_chunk(self, chunk: Json) -> list[Json]:
        self._response |= select_fields(chunk, "model", "service_tier")
        if chunk.get("usage"):
            usage = _convert_usage(chunk["usage"])
            if usage["total_tokens"] > (self._usage["total_tokens"] if self._usage else 0):
                self._usage = usage
        events: list[Json] = []
        for choice in chunk.get("choices") or ():
            events += self._add_delta(choice.get("delta") or {})
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
        return self._number_events(events)

    def finish_stream(self) -> list[Json]:
        """Return the final events, or none if the provider's stream ended without a finish reason."""
        if self._finish_reason is None:
            return []
        reason = _INCOMPLETE_REASONS.get(self._finish_reason)
        status = "incomplete" if reason else "completed"
        events = [event for item in self._items if item.is_open for event in item.close(status)]
        response = self._response | {
            "status": status,
            "output": [item.fields for item in self._items],
            "incomplete_details": {"reason": reason} if reason else None,
            "usage": self._usage,
        }
        return self._number_events([*events, {"type": f"response.{status}", "response": response}])

    def _add_delta(self, delta: Json) -> Iterator[Json]:
        if delta.get("reasoning_content"):
            delta = delta | {"reasoning": delta["reasoning_content"]}
        for field_name, kind in _KINDS_BY_DELTA_FIELD.items():
            if not (text := delta.get(field_name)) or (kind is _REASONING and not self._includes_summary):
                continue
            if self._open_text is None or self._open_text.kind is not kind:
                yield from self._close_text()
                self._open_text = _TextItem(len(self._items), kind)
                self._items.append(self._open_text)
                yield from self._open_text.open()
            yield self._open_text.append_text(text)
        for call in delta.get("tool_calls") or ():
            index, function = call.get("index", 0), call.get("function") or {}
            item = self._tool_calls.get(index)
            # Some servers give every tool call the index 0.
            if item is None or (function.get("name") and call.get("id") not in (None, "", item.fields["call_id"])):
                yield from self._close_text()
                call_id = call.get("id") or _generate_id("call")
                item = self._tool_calls[index] = _ToolCallItem(len(self._items), call_id, function["name"])
                self._items.append(item)
                yield from item.open()
            if function.get("arguments"):
                yield item.append_text(function["arguments"])

    def _close_text(self) -> Iterator[Json]:
        if item := self._open_text:
            self._open_text = None
            yield from item.close("completed")

    def _number_events(self, events: list[Json]) -> list[Json]:
        if events and not self._is_started:
            self._is_started = True
            response = dict(self._response)
            events[:0] = [{"type": f"response.{name}", "response": response} for name in ("created", "in_progress")]
        for event in events:
            event["sequence_number"] = next(self._sequence_numbers)
        return events


class _OutputItem:
    def __init__(self, output_index: int, fields: Json) -> None:
        self.fields = fields
        """The item. It is replaced and never modified, because earlier events refer to it."""
        self.is_open = True
        self._output_index = output_index
        self._fragments: list[str] = []

    def open(self) -> Iterator[Json]:
        yield {"type": "response.output_item.added", "output_index": self._output_index, "item": self.fields}

    def close(self, status: str) -> Iterator[Json]:
        self.is_open = False
        if "status" in self.fields:
            self.fields = self.fields | {"status": status}
        yield {"type": "response.output_item.done", "output_index": self._output_index, "item": self.fields}

    def _build_event(self, name: str, fields: Json) -> Json:
        return {"type": f"response.{name}", "item_id": self.fields["id"], "output_index": self._output_index} | fields


class _ToolCallItem(_OutputItem):
    def __init__(self, output_index: int, call_id: str, name: str) -> None:
        fields = {"id": _generate_id("fc"), "type": "function_call", "status": "in_progress", "arguments": ""}
        super().__init__(output_index, fields | {"call_id": call_id, "name": name})

    def append_text(self, text: str) -> Json:
        self._fragments.append(text)
        return self._build_event("function_call_arguments.delta", {"delta": text})

    def close(self, status: str) -> Iterator[Json]:
        if not self._fragments:
            yield self.append_text("{}")
        self.fields = self.fields | {"arguments": "".join(self._fragments)}
        yield self._build_event("function_call_arguments.done", select_fields(self.fields, "name", "arguments"))
        yield from super().close(status)


class _TextItem(_OutputItem):
    def __init__(self, output_index: int, kind: _TextKind) -> None:
        fields: Json = (
            {"id": _generate_id("msg"), "role": "assistant", "status": "in_progress"}
            if kind.item_type == "message"
            else {"id": _generate_id("rs")}
        )
        super().__init__(output_index, fields | {"type": kind.item_type, kind.parts_field: []})
        self.kind = kind
        self._part_index: Json = {f"{kind.parts_field}_index": 0}
        self._text_event_fields: Json = self._part_index | ({"logprobs": []} if kind is _TEXT else {})

    def open(self) -> Iterator[Json]:
        yield from super().open()
        yield self._build_event(f"{self.kind.part_event}.added", self._part_index | {"part": self._build_part("")})

    def append_text(self, text: str) -> Json:
        self._fragments.append(text)
        return self._build_event(f"{self.kind.text_event}.delta", self._text_event_fields | {"delta": text})

    def close(self, status: str) -> Iterator[Json]:
        kind, text = self.kind, "".join(self._fragments)
        part = self._build_part(text)
        self.fields = self.fields | {kind.parts_field: [part]}
        yield self._build_event(f"{kind.text_event}.done", self._text_event_fields | {kind.text_field: text})
        yield self._build_event(f"{kind.part_event}.done", self._part_index | {"part": part})
        yield from super().close(status)

    def _build_part(self, text: str) -> Json:
        part: Json = {"type": self.kind.part_type, self.kind.text_field: text}
        return part | {"annotations": []} if self.kind is _TEXT else part


def _convert_usage(usage: Json) -> Json:
    input_tokens = usage.get("prompt_tokens") or 0
    # Some providers count reasoning tokens only in the total.
    output_tokens = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - input_tokens)
    input_details = omit_fields(usage.get("prompt_tokens_details") or {})
    output_details = omit_fields(usage.get("completion_tokens_details") or {})
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0} | input_details,
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0} | output_details,
        "total_tokens": input_tokens + output_tokens,
    }


def _generate_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"

"""Converts Chat Completions and Responses messages to the format of OpenTelemetry's GenAI conventions.

Images, audio and files are represented only by their type. Reasoning signatures and encrypted reasoning are omitted.
"""

from collections import defaultdict
from typing import Any

from pydantic_core import from_json

from recibo._internal.span_content import parse_json_text

type Document = dict[str, Any]

ARGUMENT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
"""The field that holds the arguments, by the type of a tool call item."""
TEXT_PART_TYPES = ("text", "input_text", "output_text")
MALFORMED_DOCUMENT_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""The gateway validates only the fields that it uses, so any other field can have an unexpected type."""
_FINISH_REASONS = {"tool_calls": "tool_call", "function_call": "tool_call", "max_output_tokens": "length"}


def parse_response(content: bytes) -> Document:
    """Return the response object in `content`, which is a JSON document or the frames of an event stream."""
    if content.lstrip().startswith(b"{"):
        document: Document = from_json(content)
        return document
    events = [from_json(line[5:]) for line in content.splitlines() if line.startswith(b"data: {")]
    snapshots = [event["response"] for event in events if "response" in event]
    if not snapshots:
        return _merge_chunks(events)
    response: Document = snapshots[-1]
    return response if events[-1].get("error") is None else response | {"error": events[-1]["error"]}


def convert_input_messages(body: Document) -> list[Document]:
    items = body.get("messages") or body.get("input") or []
    return [_convert_item(item) for item in ([{"content": items}] if isinstance(items, str) else items)]


def convert_prompt(body: Document) -> list[Document]:
    """Return the input messages of the request `body`, preceded by its `instructions` as a system message."""
    instructions = convert_content(body.get("instructions"))
    return [*([{"role": "system", "parts": instructions}] if instructions else []), *convert_input_messages(body)]


def convert_output_messages(response: Document) -> list[Document]:
    """Return one message, with its `finish_reason`, for each choice of `response`. An error body has none."""
    is_failed = bool(response.get("error"))
    if "choices" in response:
        outputs = [([choice["message"]], choice.get("finish_reason")) for choice in response["choices"]]
    elif is_failed and "output" not in response:
        outputs = []
    else:
        items = response.get("output") or []
        has_tool_call = any(item.get("type") in ARGUMENT_FIELDS for item in items)
        incomplete_reason = (response.get("incomplete_details") or {}).get("reason")
        outputs = [(items, incomplete_reason or ("tool_call" if has_tool_call and not is_failed else None))]
    return [
        {
            "role": "assistant",
            "parts": [part for item in items for part in _convert_item(item)["parts"]],
            "finish_reason": _FINISH_REASONS.get(reason, reason) or ("error" if is_failed else "stop"),
        }
        for items, reason in outputs
    ]


def convert_content(content: Any) -> list[Document]:
    """Return the parts for the `content` of a message, which is a string, a list of parts or None."""
    if isinstance(content, str):
        return [{"type": "text", "content": content}] if content else []
    return [_convert_part(part) for part in content or ()]


def convert_tool_definitions(body: Document) -> list[Document]:
    tools = [tool | (tool.get("function") or {}) for tool in body.get("tools") or ()]
    return [
        {"type": tool.get("type"), "name": tool.get("name") or tool.get("type")}
        | {name: tool[name] for name in ("description", "parameters") if name in tool}
        for tool in tools
    ]


def _convert_part(part: Document) -> Document:
    if part.get("type") in TEXT_PART_TYPES or part.get("type") == "refusal":
        return {"type": "text", "content": part.get("text") or part.get("refusal") or ""}
    return {"type": part.get("type")}


def _convert_item(item: Document) -> Document:
    """Convert a Chat Completions message, or an input or output item of the Responses API."""
    role, item_type = item.get("role", "user"), item.get("type") or "message"
    if role == "tool" or item_type in ("function_call_output", "custom_tool_call_output"):
        result = item.get("output", item.get("content"))
        response = convert_content(result) if isinstance(result, list) else parse_json_text(result)
        call_id = item.get("call_id") or item.get("tool_call_id")
        return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": response}]}
    if item_type in ARGUMENT_FIELDS:
        return {"role": "assistant", "parts": [_convert_tool_call(item.get("call_id"), item)]}
    if item_type == "reasoning":
        parts = [{"type": "reasoning", "content": part["text"]} for part in item.get("summary") or ()]
        return {"role": "assistant", "parts": parts}
    if item_type != "message":
        return {"role": "assistant", "parts": [{"type": item_type}]}
    tool_calls = [
        _convert_tool_call(call.get("id"), call.get("function") or call.get("custom") or {})
        for call in item.get("tool_calls") or ()
    ]
    return {"role": role, "parts": [*convert_content(item.get("content") or item.get("refusal")), *tool_calls]}


def _convert_tool_call(call_id: str | None, function: Document) -> Document:
    arguments = parse_json_text(function.get("arguments", function.get("input")))
    return {"type": "tool_call", "id": call_id, "name": function.get("name"), "arguments": arguments}


def _merge_chunks(chunks: list[Document]) -> Document:
    """Return the completion that the streamed Chat Completions `chunks` add up to."""
    deltas: dict[int, list[Document]] = defaultdict(list)
    finish_reasons: dict[int, str] = {}
    response: Document = {}
    for chunk in chunks:
        response |= {name: value for name, value in chunk.items() if value}
        for choice in chunk.get("choices") or ():
            deltas[index := choice.get("index", 0)].append(choice.get("delta") or {})
            if choice.get("finish_reason"):
                finish_reasons[index] = choice["finish_reason"]
    choices = [
        {"message": _merge_deltas(deltas[index]), "finish_reason": finish_reasons.get(index)}
        for index in sorted(deltas)
    ]
    return response | {"choices": choices}


def _merge_deltas(deltas: list[Document]) -> Document:
    fragments_by_call: dict[int, list[Document]] = defaultdict(list)
    for delta in deltas:
        for call in delta.get("tool_calls") or ():
            fragments_by_call[call.get("index", 0)].append(call | (call.get("function") or {}))
    tool_calls = [
        {
            "id": fragments[0].get("id"),
            "function": {"name": fragments[0].get("name"), "arguments": _join_field(fragments, "arguments")},
        }
        for fragments in fragments_by_call.values()
    ]
    content = _join_field(deltas, "content") or _join_field(deltas, "refusal")
    return {"role": "assistant", "content": content, "tool_calls": tool_calls}


def _join_field(fragments: list[Document], name: str) -> str:
    return "".join(fragment.get(name) or "" for fragment in fragments)

"""Builds a Chat Completions request from a Responses request."""

from typing import Any

from recibo_gateway.translation.fields import Json, nest_fields, omit_fields, select_fields
from recibo_gateway.translation.items import get_item_type, list_input_items
from recibo_platform.observability.message_conversion import ARGUMENT_FIELDS

_TRANSLATED_PARAMETERS = {"input", "instructions", "max_output_tokens", "reasoning", "text", "tools", "tool_choice"}
# Chat Completions lacks these parameters, or gives them another meaning. A response is correct without them.
_IGNORED_PARAMETERS = {
    *("include", "store", "stream_options", "truncation", "context_management", "max_tool_calls", "top_logprobs"),
    *("background", "metadata", "prompt_cache_options", "prompt_cache_retention"),
}
_TOOL_FIELDS = ("type", "name", "description", "parameters", "strict")


def build_chat_request(body: Json) -> Json:
    """Translate `body`, and keep its unknown parameters. Raise `ValueError` for content that has no equivalent."""
    text = body.get("text") or {}
    request = omit_fields(body, _TRANSLATED_PARAMETERS | _IGNORED_PARAMETERS | {"parallel_tool_calls"})
    request |= {
        "messages": build_chat_messages(body),
        "max_tokens": body.get("max_output_tokens"),
        "reasoning_effort": (body.get("reasoning") or {}).get("effort"),
        "verbosity": text.get("verbosity"),
    }
    if (text_format := text.get("format")) and text_format["type"] != "text":
        request["response_format"] = nest_fields(text_format) if text_format["type"] == "json_schema" else text_format
    if tools := body.get("tools"):  # Chat Completions rejects the other two parameters in a request without tools.
        request |= {
            "tools": [_convert_tool(tool) for tool in tools],
            "tool_choice": _convert_tool_choice(body.get("tool_choice")),
            "parallel_tool_calls": body.get("parallel_tool_calls"),
        }
    return omit_fields(request)


def build_chat_messages(body: Json) -> list[Json]:
    """Return the `instructions` and `input` of a Responses request as messages. Reasoning items are omitted."""
    messages: list[Json] = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in list_input_items(body):
        item_type = get_item_type(item)
        if item_type == "message" and item["role"] != "assistant":
            role = "system" if item["role"] == "developer" else item["role"]
            messages.append({"role": role, "content": _convert_content(item["content"])})
        elif item_type == "message":
            if text := _convert_content(item["content"]):
                message = _get_assistant_message(messages)
                message["content"] = f"{message['content']}\n\n{text}" if message["content"] else text
        elif item_type in ARGUMENT_FIELDS:
            tool_type = "function" if item_type == "function_call" else "custom"
            tool_call = nest_fields({"type": tool_type} | select_fields(item, "name", ARGUMENT_FIELDS[item_type]))
            _get_assistant_message(messages).setdefault("tool_calls", []).append({"id": item["call_id"]} | tool_call)
        elif item_type.removesuffix("_output") in ARGUMENT_FIELDS:
            content = _convert_content(item["output"])
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        elif item_type != "reasoning":
            raise ValueError(f"an input item of type '{item_type}' requires an `openai` engine")
    return messages


def _get_assistant_message(messages: list[Json]) -> Json:
    """Return the last message, after appending an assistant's if necessary. One turn's items share one message."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": None})
    return messages[-1]


def _convert_content(content: str | list[Json]) -> str | list[Json]:
    """Return text as a string, which is the only form that every server accepts for every role."""
    if isinstance(content, str):
        return content
    parts = [_convert_part(part) for part in content]
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _convert_part(part: Json) -> Json:
    match part:
        case {"type": "input_text" | "output_text" | "text", "text": text} | {"type": "refusal", "refusal": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url} | select_fields(part, "detail")}
        case {"type": "input_file"}:
            url_field = {"file_data": part["file_url"]} if part.get("file_url") else {}
            return {"type": "file", "file": url_field | select_fields(part, "file_data", "file_id", "filename")}
        case {"type": "input_audio"}:
            return part
    raise ValueError(f"this content part of type '{part.get('type')}' requires an `openai` engine")


def _convert_tool(tool: Json) -> Json:
    if tool["type"] != "function":
        raise ValueError(f"a tool of type '{tool['type']}' requires an `openai` engine")
    return nest_fields(select_fields(tool, *_TOOL_FIELDS))


def _convert_tool_choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    if choice["type"] == "allowed_tools":
        return nest_fields(choice | {"tools": [_convert_tool(tool) for tool in choice["tools"]]})
    return _convert_tool(choice)

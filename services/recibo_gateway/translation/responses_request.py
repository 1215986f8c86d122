"""Builds a Responses request from a Chat Completions request."""

from typing import Any

from recibo_gateway.translation.fields import Json, flatten_fields, omit_fields, select_fields

_TRANSLATED_PARAMETERS = {
    *("messages", "max_tokens", "max_completion_tokens", "reasoning_effort", "response_format", "verbosity"),
    *("tools", "tool_choice"),
}
# Responses lacks these parameters, and a response is correct without them.
_IGNORED_PARAMETERS = {"stream_options", "seed", "frequency_penalty", "presence_penalty", "prediction"}
# Responses lacks these parameters too, so only their default values can be omitted.
_DEFAULT_VALUES = {"n": 1, "logprobs": False, "modalities": ["text"]}


def build_responses_request(body: Json) -> Json:
    """Translate `body`. Parameters that have no equivalent are kept, so that the provider's error names them."""
    defaults = {name for name, value in _DEFAULT_VALUES.items() if body.get(name) == value}
    text = select_fields(body, "verbosity")
    if response_format := body.get("response_format"):
        text["format"] = flatten_fields(response_format)
    translated = {
        "input": [item for message in body["messages"] for item in _convert_message(message)],
        "max_output_tokens": body.get("max_completion_tokens") or body.get("max_tokens"),
        "reasoning": {"effort": effort} if (effort := body.get("reasoning_effort")) else None,
        "text": text or None,
        "tools": [_convert_tool(tool) for tool in body.get("tools") or ()] or None,
        "tool_choice": _convert_tool_choice(body.get("tool_choice")),
    }
    return omit_fields(body, _TRANSLATED_PARAMETERS | _IGNORED_PARAMETERS | defaults) | omit_fields(translated)


def _convert_message(message: Json) -> list[Json]:
    role, content = message["role"], message.get("content") or message.get("refusal") or ""
    if not isinstance(content, str):
        content = [_convert_part(part, role) for part in content]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    items = [{"type": "message", "role": role, "content": content}] if content or role != "assistant" else []
    return items + [
        {"type": "function_call", "call_id": call["id"]} | select_fields(call["function"], "name", "arguments")
        for call in message.get("tool_calls") or ()
    ]


def _convert_part(part: Json, role: str) -> Json:
    match part:
        case {"type": "text", "text": text}:
            text_type = "output_text" if role == "assistant" else "input_text"
            return {"type": text_type, "text": text} | select_fields(part, "prompt_cache_breakpoint")
        case {"type": "image_url", "image_url": image}:
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
        case {"type": "file"}:
            return flatten_fields(part) | {"type": "input_file"}
    return part


def _convert_tool(tool: Json) -> Json:
    if tool["type"] != "function":
        raise ValueError(f"a tool of type '{tool['type']}' requires a request to /v1/responses with this model")
    # Only Responses is strict by default, which would make every optional parameter required.
    return {"strict": False, "parameters": None} | flatten_fields(tool)


def _convert_tool_choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    flat = flatten_fields(choice)
    return flat | {"tools": [flatten_fields(tool) for tool in flat["tools"]]} if "tools" in flat else flat

"""Anthropic's Messages API, as a scripted provider reads and writes it."""

import json
import uuid
from collections.abc import Iterator

from recibo_testing.fake_provider import replies
from recibo_testing.fake_provider.replies import Json, Reply

THINKING_MODEL = "claude-sonnet-5-6"
KEY_HEADER = "x-api-key"
INVALID_KEY_REPLY = Reply("invalid x-api-key", status=401)
_ALLOWED_FIELDS = {
    "model",
    "max_tokens",
    "messages",
    "system",
    "stream",
    "stop_sequences",
    "temperature",
    "top_p",
    "top_k",
}
_ALLOWED_FIELDS |= {"tools", "tool_choice", "output_config", "thinking", "metadata", "service_tier"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Request(replies.Request):
    @property
    def messages(self) -> list[Json]:
        messages = [{"role": "system", "content": self.body["system"]}] if "system" in self.body else []
        for message in self.body["messages"]:
            blocks = message["content"] if isinstance(message["content"], list) else []
            results = [
                {"role": "tool", "content": block["content"]} for block in blocks if block["type"] == "tool_result"
            ]
            messages += results or [message]
        return messages

    @property
    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", ())]


def find_request_error(request: replies.Request) -> str | None:
    """Return the message with which the real API would reject `request`, or None."""
    body = request.body
    if "anthropic-version" not in request.headers:
        return "anthropic-version: header is required"
    if "max_tokens" not in body:
        return "max_tokens: Field required"
    if unknown_fields := body.keys() - _ALLOWED_FIELDS:
        return f"{min(unknown_fields)}: Extra inputs are not permitted"
    if not body["messages"] or any(
        message["role"] not in ("user", "assistant") or not message["content"] for message in body["messages"]
    ):
        return "messages: each needs the role user or assistant, and content"
    return None


def build_thinking_blocks(tool_call_id: str) -> list[Json]:
    return [
        {"type": "thinking", "thinking": "I need the weather first.", "signature": f"signed:{tool_call_id}"},
        {"type": "redacted_thinking", "data": f"redacted:{tool_call_id}"},
        {"type": "thinking", "thinking": "", "signature": f"signed:{tool_call_id}:2"},
    ]


def build_error_body(reply: Reply) -> Json:
    detail = {"type": _ERROR_TYPES.get(reply.status, "api_error"), "message": reply.text or "Scripted error."}
    return {"type": "error", "error": detail, "request_id": "req_scripted"}


def build_response_body(request: replies.Request, reply: Reply) -> Json:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in reply.tool_calls
    ]
    if reply.tool_calls and request.body["model"] == THINKING_MODEL:
        blocks[:0] = build_thinking_blocks(reply.tool_calls[0].id)
    stop_details = "max_tokens" if reply.finish_reason == "length" else "tool_use" if reply.tool_calls else "end_turn"
    usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    return {
        "id": f"msg_{uuid.uuid4().hex[:24]}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": blocks,
        "stop_reason": stop_details,
        "stop_sequence": None,
        "usage": usage | {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0},
    }


def generate_stream_events(request: replies.Request, reply: Reply) -> Iterator[Json]:
    message = build_response_body(request, reply)
    initial_fields = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | initial_fields}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start: Json = {"text": ""}
            deltas = [{"type": "text_delta", "text": fragment} for fragment in replies._split_text(block["text"])]
        elif block["type"] == "thinking":
            start = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": text} for text in replies._split_text(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif block["type"] == "redacted_thinking":
            start, deltas = {}, []
        else:
            start = {"input": {}}
            fragments = ["", *replies._split_text(json.dumps(block["input"]) if block["input"] else "")]
            deltas = [{"type": "input_json_delta", "partial_json": fragment} for fragment in fragments]
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        yield {"type": "ping"}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop_details = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop_details, "usage": {"output_tokens": reply.output_tokens}}
    yield {"type": "message_stop"}


def format_sse_frame(event: Json) -> str:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

"""The scripted provider's request and reply types, and their encoding in OpenAI's wire format."""

import base64
import hashlib
import json
import struct
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from recibo_gateway.translation.chat_request import build_chat_messages
from recibo_gateway.translation.responses_output import ResponseEventBuilder, build_response

Json = dict[str, Any]

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
CHUNK_CHARACTERS = 8
"""Characters in a streamed chunk."""


@dataclass(frozen=True)
class Request:
    """An HTTP request that the provider received.

    Attributes:
        path: The URL path, such as "/v1/chat/completions".
        headers: The headers, with lower-case names.
        body: The parsed JSON body.
        abandoned: Set if the client disconnected before the reply was complete.
    """

    path: str
    headers: Mapping[str, str]
    body: Json
    abandoned: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)

    @property
    def is_responses_api(self) -> bool:
        """Whether `body` is in the format of OpenAI's Responses API."""
        return self.path.endswith("/responses")

    @property
    def messages(self) -> list[Json]:
        """The messages in the Chat Completions format, also for a request to the Responses API."""
        return build_chat_messages(self.body) if self.is_responses_api else list(self.body.get("messages", ()))

    @property
    def text(self) -> str:
        """The text of all messages, joined with newlines."""
        return "\n".join(_get_message_text(message) for message in self.messages)

    @property
    def tools(self) -> list[str]:
        """The names of the tools that the request offers."""
        return [tool.get("function", tool).get("name", tool["type"]) for tool in self.body.get("tools") or ()]

    @property
    def tool_results(self) -> list[str]:
        """The text of each tool message, in order."""
        return [_get_message_text(message) for message in self.messages if message["role"] == "tool"]


@dataclass(frozen=True)
class ToolCall:
    """A tool call in a `Reply`.

    Attributes:
        name: The tool's name.
        arguments: The tool's arguments, which must be serializable as JSON.
        id: The tool call's id. The default is random.
    """

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:24]}")


@dataclass(frozen=True)
class Reply:
    """A scripted response: a chat completion, embeddings or an error, depending on the request and on `status`.

    Attributes:
        text: The model's response, or the error message.
        tool_calls: The tools that the model calls.
        finish_reason: The finish reason. The default is "tool_calls" if there are any, and otherwise "stop".
        input_tokens: The reported number of prompt tokens.
        output_tokens: The reported number of completion tokens.
        usage: Whether to report token usage. Some OpenAI-compatible servers report none.
        vectors: The embeddings. By default, each input gets an eight-dimensional vector that depends only on that
            input.
        status: The HTTP status. A value of 400 or higher makes the reply an error.
        code: The `code` field of an error.
        retry_after: The `Retry-After` header of an error, in seconds.
        hold: An event that delays the response until it is set.
        hold_after: The number of chunks that a stream sends before it waits for `hold`.
        break_after: The number of chunks after which a stream's connection is dropped. For a non-streaming request, any
            number drops the connection instead of responding.
    """

    text: str | None = None
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    finish_reason: str | None = None
    input_tokens: int = 10
    output_tokens: int = 5
    usage: bool = True
    vectors: Sequence[Sequence[float]] | None = None
    status: int = 200
    code: str | None = None
    retry_after: float | None = None
    hold: threading.Event | None = None
    hold_after: int = 0
    break_after: int | None = None


def render_error(reply: Reply) -> Json:
    error_type = ERROR_TYPES.get(reply.status, "server_error" if reply.status >= 500 else "invalid_request_error")
    return {
        "error": {"message": reply.text or "Scripted error.", "type": error_type, "param": None, "code": reply.code}
    }


def render_completion(request: Request, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text, "refusal": None}
    if reply.tool_calls:
        message["tool_calls"] = [_render_tool_call(call, json.dumps(call.arguments)) for call in reply.tool_calls]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _get_finish_reason(reply)}
    return _build_envelope(request, "chat.completion") | {"choices": [choice]} | _render_usage(reply)


def render_chunks(request: Request, reply: Reply) -> Iterator[Json]:
    stream_options = request.body.get("stream_options") or {}
    includes_usage = reply.usage and (request.is_responses_api or stream_options.get("include_usage"))
    envelope = _build_envelope(request, "chat.completion.chunk") | ({"usage": None} if includes_usage else {})

    def build_chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return envelope | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}]}

    yield build_chunk({"role": "assistant", "content": None if reply.text is None else ""})
    for fragment in _split_text(reply.text or ""):
        yield build_chunk({"content": fragment})
    for index, call in enumerate(reply.tool_calls):
        yield build_chunk({"tool_calls": [{"index": index} | _render_tool_call(call, "")]})
        for fragment in _split_text(json.dumps(call.arguments)):
            yield build_chunk({"tool_calls": [{"index": index, "function": {"arguments": fragment}}]})
    yield build_chunk({}, _get_finish_reason(reply))
    if includes_usage:
        yield envelope | {"choices": []} | _render_usage(reply)


def render_responses_documents(request: Request, reply: Reply) -> list[Json]:
    """Return the events of a stream, or else the one response body, in the format of the Responses API."""
    if not request.body.get("stream"):
        return [build_response(request.body, render_completion(request, reply))]
    builder = ResponseEventBuilder(request.body)
    events = [event for chunk in render_chunks(request, reply) for event in builder.add_chunk(chunk)]
    return events + builder.finish_stream()


def render_embeddings(request: Request, reply: Reply) -> Json:
    raw_input = request.body["input"]
    inputs = [raw_input] if isinstance(raw_input, str) or isinstance(raw_input[0], int) else raw_input
    vectors = reply.vectors or [
        [byte / 256 for byte in hashlib.sha256(str(item).encode()).digest()[:8]] for item in inputs
    ]
    is_base64 = request.body.get("encoding_format") == "base64"
    data = [
        {"object": "embedding", "index": index, "embedding": _encode_vector(vector) if is_base64 else list(vector)}
        for index, vector in enumerate(vectors)
    ]
    usage = {"usage": {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens}} if reply.usage else {}
    return {"object": "list", "data": data, "model": request.body.get("model")} | usage


def _get_message_text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _build_envelope(request: Request, object_type: str) -> Json:
    completion_id = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": completion_id, "object": object_type, "created": int(time.time()), "model": request.body.get("model")}


def _render_tool_call(call: ToolCall, arguments: str) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _get_finish_reason(reply: Reply) -> str:
    return reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")


def _render_usage(reply: Reply) -> Json:
    counts = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
    return {"usage": counts | {"total_tokens": sum(counts.values())}} if reply.usage else {}


def _split_text(text: str) -> list[str]:
    return [text[start : start + CHUNK_CHARACTERS] for start in range(0, len(text), CHUNK_CHARACTERS)]


def _encode_vector(vector: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()

"""Google's Gemini API, as a scripted provider reads and writes it."""

import base64
import json
import uuid
from collections.abc import Iterator

from recibo_testing.fake_provider import replies
from recibo_testing.fake_provider.replies import Json, Reply

SIGNING_MODEL = "gemini-3-flash-preview"
KEY_HEADER = "x-goog-api-key"
INVALID_KEY_REPLY = Reply("API key not valid. Please pass a valid API key.", status=400)
_ALLOWED_FIELDS = {
    "contents",
    "systemInstruction",
    "generationConfig",
    "tools",
    "toolConfig",
    "safetySettings",
    "requests",
}
_STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class Request(replies.Request):
    @property
    def messages(self) -> list[Json]:
        turns = [self.body.get("systemInstruction", {"parts": []}) | {"role": "system"}, *self.body.get("contents", ())]
        return [
            {"role": "tool", "content": json.dumps(part["functionResponse"]["response"])}
            if "functionResponse" in part
            else {"role": turn["role"].replace("model", "assistant"), "content": part.get("text")}
            for turn in turns
            for part in turn["parts"]
        ]

    @property
    def tools(self) -> list[str]:
        return [function["name"] for tool in self.body.get("tools", ()) for function in tool["functionDeclarations"]]


def find_request_error(request: replies.Request) -> str | None:
    """Return the message with which the real API would reject `request`, or None."""
    if unknown_fields := request.body.keys() - _ALLOWED_FIELDS:
        return f'Invalid JSON payload received. Unknown name "{min(unknown_fields)}": Cannot find field.'
    if any(turn["role"] not in ("user", "model") or not turn.get("parts") for turn in request.body.get("contents", ())):
        return "Each of the contents needs the role user or model, and parts."
    if len(request.body.get("requests", ())) > 100:
        return "BatchEmbedContentsRequest.requests: at most 100 requests can be in one batch"
    return None


def build_error_body(reply: Reply) -> Json:
    status = _STATUSES.get(reply.status, "INTERNAL")
    body: Json = {"code": reply.status, "message": reply.text or "Scripted error.", "status": status}
    if reply.retry_after is not None:
        body["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{reply.retry_after}s"}]
    return {"error": body}


def build_response_body(request: replies.Request, reply: Reply) -> Json:
    if "requests" in request.body:
        texts = [
            "".join(part["text"] for part in embed_request["content"]["parts"])
            for embed_request in request.body["requests"]
        ]
        vectors = replies.render_embeddings(replies.Request("", {}, {"input": texts}), reply)["data"]
        return {"embeddings": [{"values": vector["embedding"]} for vector in vectors]}
    return _build_response(
        request,
        reply,
        ([{"text": reply.text}] if reply.text else []) + _build_function_call_parts(request, reply),
        is_last=True,
    )


def generate_stream_events(request: replies.Request, reply: Reply) -> Iterator[Json]:
    parts = [{"text": fragment} for fragment in replies._split_text(reply.text or "")] + _build_function_call_parts(
        request, reply
    )
    response_id = {"responseId": uuid.uuid4().hex[:22]}
    for number, part in enumerate(parts, 1):
        yield _build_response(request, reply, [part], is_last=number == len(parts)) | response_id


def format_sse_frame(event: Json) -> str:
    return f"data: {json.dumps(event)}\r\n\r\n"


def build_signature(function_call: Json) -> str:
    return base64.urlsafe_b64encode(json.dumps([function_call["name"], function_call["args"]]).encode()).decode()


def _build_function_call_parts(request: replies.Request, reply: Reply) -> list[Json]:
    parts: list[Json] = [{"functionCall": {"name": call.name, "args": call.arguments}} for call in reply.tool_calls]
    if parts and SIGNING_MODEL in request.path:
        parts[0]["thoughtSignature"] = build_signature(parts[0]["functionCall"])
    return parts


def _build_response(request: replies.Request, reply: Reply, parts: list[Json], is_last: bool) -> Json:
    candidate: Json = {"content": {"role": "model", "parts": parts}, "index": 0}
    usage = {"promptTokenCount": reply.input_tokens}
    if is_last:
        candidate["finishReason"] = "MAX_TOKENS" if reply.finish_reason == "length" else "STOP"
        thought_tokens = reply.output_tokens // 2  # Billed as output, but reported separately.
        usage |= {"candidatesTokenCount": reply.output_tokens - thought_tokens, "thoughtsTokenCount": thought_tokens}
    return {
        "candidates": [candidate],
        "usageMetadata": usage | {"totalTokenCount": sum(usage.values())},
        "modelVersion": request.path.rpartition("/")[2].partition(":")[0],
        "responseId": uuid.uuid4().hex[:22],
    }

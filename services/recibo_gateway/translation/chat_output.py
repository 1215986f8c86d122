"""Builds a chat completion or its chunks from a response or its stream events in the Responses format."""

from recibo_gateway.translation.fields import Json, omit_fields, select_fields

FINAL_EVENT_TYPES = ("response.completed", "response.incomplete")
_DELTA_FIELDS = {"response.output_text.delta": "content", "response.refusal.delta": "refusal"}
_USAGE_FIELDS = {
    "input_tokens": "prompt_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens": "completion_tokens",
    "output_tokens_details": "completion_tokens_details",
    "total_tokens": "total_tokens",
}


def build_completion(response: Json) -> Json:
    parts = [part for item in response["output"] if item["type"] == "message" for part in item["content"]]
    message: Json = {
        "role": "assistant",
        "content": "".join(part.get("text", "") for part in parts) or None,
        "refusal": "".join(part.get("refusal", "") for part in parts) or None,
    }
    if tool_calls := [_convert_tool_call(item) for item in response["output"] if item["type"] == "function_call"]:
        message["tool_calls"] = tool_calls
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _get_finish_reason(response)}
    return _build_envelope(response, "chat.completion") | {"choices": [choice], "usage": _convert_usage(response)}


class ChatChunkBuilder:
    """Translates one stream. It returns no chunk before the first content, so fallback remains possible until then."""

    def __init__(self) -> None:
        self._envelope: Json = {}
        self._role_field: Json = {"role": "assistant"}
        self._tool_call_indexes: dict[int, int] = {}
        """The index of each tool call in the chunks, by its index in the response's output."""

    def add_event(self, event: Json) -> list[Json]:
        event_type = event["type"]
        if "response" in event:
            self._envelope = _build_envelope(event["response"], "chat.completion.chunk")
        if event_type in _DELTA_FIELDS:
            return [self._build_chunk({_DELTA_FIELDS[event_type]: event["delta"]})]
        if event_type == "response.output_item.added" and event["item"]["type"] == "function_call":
            index = self._tool_call_indexes[event["output_index"]] = len(self._tool_call_indexes)
            return [self._build_chunk({"tool_calls": [{"index": index} | _convert_tool_call(event["item"])]})]
        if event_type == "response.function_call_arguments.delta":
            index = self._tool_call_indexes[event["output_index"]]
            return [self._build_chunk({"tool_calls": [{"index": index, "function": {"arguments": event["delta"]}}]})]
        if event_type in FINAL_EVENT_TYPES:
            usage_chunk: Json = self._envelope | {"choices": [], "usage": _convert_usage(event["response"])}
            return [self._build_chunk({}, _get_finish_reason(event["response"])), usage_chunk]
        return []

    def _build_chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        delta, self._role_field = self._role_field | delta, {}
        return self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _build_envelope(response: Json, object_type: str) -> Json:
    envelope = {"object": object_type, "created": int(response.get("created_at") or 0)}
    return envelope | select_fields(response, "id", "model", "service_tier")


def _convert_tool_call(item: Json) -> Json:
    return {"id": item["call_id"], "type": "function", "function": select_fields(item, "name", "arguments")}


def _get_finish_reason(response: Json) -> str:
    if response.get("status") == "incomplete":
        is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        return "content_filter" if is_filtered else "length"
    return "tool_calls" if any(item["type"] == "function_call" for item in response["output"]) else "stop"


def _convert_usage(response: Json) -> Json | None:
    usage = response.get("usage") or {}
    return omit_fields({chat_name: usage.get(name) for name, chat_name in _USAGE_FIELDS.items()}) or None

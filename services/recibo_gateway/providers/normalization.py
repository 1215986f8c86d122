"""Normalizes the differences that any-llm leaves, so that an OpenAI client works the same with every provider."""

from recibo_contracts.config.workspace import Engine
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.translation.fields import Json

# A response is correct without these parameters. Rejecting them would prevent fallback between providers.
_ADVISORY_PARAMETERS = (
    "stream_options",
    "user",
    "store",
    "metadata",
    "prompt_cache_key",
    "safety_identifier",
    "service_tier",
)
_IGNORED_PARAMETERS = {
    "anthropic": (*_ADVISORY_PARAMETERS, "seed", "frequency_penalty", "presence_penalty"),
    "google": _ADVISORY_PARAMETERS,
}
_DEFAULT_VALUES = {
    "logprobs": False,
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "n": 1,
    "tools": [],
}
_JSON_ONLY_INSTRUCTION = {"role": "system", "content": "Answer with one JSON object, and nothing else."}


def normalize_request_body(engine: Engine, request: ModelRequest, output_limit: int | None) -> Json:
    """Return the request's fields in the form that any-llm accepts for `engine`."""
    body = {
        name: value
        for name, value in request.build_provider_body(engine.model, "max_tokens", output_limit).items()
        if name not in _IGNORED_PARAMETERS[engine.provider] and value not in (None, _DEFAULT_VALUES.get(name))
    }
    if engine.provider == "anthropic" and request.operation == "chat":
        body.setdefault("max_tokens", engine.max_output_tokens)
        body["messages"] = [_convert_system_message(message) or message for message in body["messages"]]
        if body.get("response_format") == {"type": "json_object"}:  # Anthropic enforces only a schema.
            del body["response_format"]
            body["messages"].append(_JSON_ONLY_INSTRUCTION)
    return body


def _convert_system_message(message: Json) -> Json | None:
    if message["role"] not in ("system", "developer"):
        return None
    content = message["content"]
    return {
        "role": "system",
        "content": content if isinstance(content, str) else "".join(part["text"] for part in content),
    }


class StreamNormalizer:
    """Gives a stream the properties that OpenAI clients rely on.

    All chunks share one id, the first chunk has the role, and tool calls are numbered from zero.
    """

    def __init__(self) -> None:
        self._completion_id: str | None = None
        self._tool_call_indexes: dict[int, int] = {}
        self._indexes_without_arguments: set[int] = set()

    def normalize_chunk(self, chunk: Json) -> Json | None:
        """Return the normalized chunk, or None if it is empty. Fallback remains possible until a chunk is sent."""
        for choice in chunk["choices"]:
            delta = choice["delta"]
            delta.pop("role", None)
            if not (any(delta.values()) or choice.get("finish_reason") or (self._completion_id and chunk.get("usage"))):
                return None
            if self._completion_id is None:
                self._completion_id, delta["role"] = chunk["id"], "assistant"
            for tool_call in delta.get("tool_calls", ()):
                self._renumber_tool_call(tool_call)
            if choice.setdefault("finish_reason", None) == "tool_calls":
                for index in sorted(self._indexes_without_arguments):
                    delta.setdefault("tool_calls", []).append({"index": index, "function": {"arguments": "{}"}})
        return chunk | {"id": self._completion_id} if self._completion_id else None

    def _renumber_tool_call(self, tool_call: Json) -> None:
        if tool_call["index"] not in self._tool_call_indexes:
            self._indexes_without_arguments.add(len(self._tool_call_indexes))
        tool_call["index"] = self._tool_call_indexes.setdefault(tool_call["index"], len(self._tool_call_indexes))
        if tool_call["function"].get("arguments"):
            self._indexes_without_arguments.discard(tool_call["index"])

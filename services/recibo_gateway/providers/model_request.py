"""A model request in OpenAI's format, and the upper bounds of its token usage."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from recibo_contracts.errors import describe_error
from recibo_contracts.ids import hash_parts
from recibo_gateway.providers.errors import InvalidRequestError
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.translation.fields import Json, omit_fields
from recibo_gateway.translation.items import is_model_output, list_input_items
from recibo_platform.observability.message_conversion import TEXT_PART_TYPES

ModelOperation = Literal["chat", "responses", "embeddings"]
TokenLimit = Annotated[int, Field(ge=1, le=10**8)]

_OUTPUT_LIMIT_PARAMETERS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
# With these parameters, a proxy or a local server could bypass the engine policy or exceed the output limit.
_FORBIDDEN_PARAMETERS = {
    *("models", "model_list", "deployment_id", "custom_llm_provider", "api_base", "base_url", "api_key"),
    *("fallbacks", "context_window_fallbacks", "content_policy_fallbacks"),
    *("extra_body", "user_config", "router_settings_override"),
    *("n_predict", "n_cmpl", "best_of", "max_new_tokens"),
}
_FORBIDDEN_PARAMETERS_BY_OPERATION = {
    "chat": _FORBIDDEN_PARAMETERS
    | {"max_output_tokens", "previous_response_id", "conversation", "prompt", "background"},
    "responses": _FORBIDDEN_PARAMETERS | {"messages", "n", "max_tokens", "max_completion_tokens"},
    "embeddings": _FORBIDDEN_PARAMETERS | {"max_output_tokens"},
}
# These use state at the provider, which a budget cannot measure and a fallback or a recorded response does not have.
_PROVIDER_STATE_PARAMETERS = ("conversation", "prompt", "background")
_CLIENT_TOOL_TYPES = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer")
# Tokens that a provider adds to a prompt: the chat template, tool instructions, and the content of linked attachments.
_TEMPLATE_TOKENS = 64
_TOOLS_TOKENS = 800
_ATTACHMENT_TOKENS = 8000


class _BaseRequest(BaseModel):
    """The fields that the gateway uses. The provider validates all other fields."""

    model_config = ConfigDict(extra="allow")
    model: Annotated[str, Field(max_length=200)]


class _StreamOptions(BaseModel):
    model_config = ConfigDict(extra="allow")
    include_usage: bool | None = None


class _GenerationRequest(_BaseRequest):
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: list[dict[str, Any]] | None = None
    service_tier: Annotated[str, Field(max_length=200)] | None = None


class _ResponsesRequest(_GenerationRequest):
    input: str | list[dict[str, Any]] | None = None
    instructions: str | None = None
    max_output_tokens: TokenLimit | None = None
    previous_response_id: Annotated[str, Field(max_length=200)] | None = None
    store: bool | None = None


class _ChatRequest(_GenerationRequest):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n: Annotated[int, Field(ge=1, le=128)] | None = None


class _EmbeddingsRequest(_BaseRequest):
    input: Annotated[str, Field(min_length=1)] | Annotated[list[Any], Field(min_length=1)]


_SCHEMAS: dict[ModelOperation, type[BaseModel]] = {
    "chat": _ChatRequest,
    "responses": _ResponsesRequest,
    "embeddings": _EmbeddingsRequest,
}


@dataclass
class ModelRequest:
    operation: ModelOperation
    body: dict[str, Any]
    size_bytes: int
    reasoning_by_call_id: Mapping[str, ReasoningState] = field(default_factory=dict)
    """The recorded reasoning of the tool calls in `body`, for the engine that receives the request."""

    @classmethod
    def parse(cls, operation: ModelOperation, data: bytes) -> ModelRequest:
        try:
            body = from_json(data, allow_inf_nan=False)
            _SCHEMAS[operation].model_validate(body, strict=True)
        except ValueError as error:
            raise InvalidRequestError(f"The request is not valid: {describe_error(error)}") from None
        if forbidden := _FORBIDDEN_PARAMETERS_BY_OPERATION[operation] & body.keys():
            raise InvalidRequestError(f"The parameter '{min(forbidden)}' is reserved for the gateway. Remove it.")
        if name := next((name for name in _PROVIDER_STATE_PARAMETERS if body.get(name)), None):
            raise InvalidRequestError(
                f"The gateway does not support the parameter '{name}'. Use `input` or `previous_response_id`."
            )
        return cls(operation, body, len(data))

    def replace_body(self, body: Json, operation: ModelOperation | None = None) -> ModelRequest:
        return replace(self, body=body, operation=operation or self.operation)

    def remove_reasoning(self) -> ModelRequest:
        """Return the request without its recorded reasoning and without the reasoning that the caller sent."""
        if self.operation == "responses":
            fields = {"input": [item for item in self.items if item.get("type") != "reasoning"]}
        else:
            fields = {"messages": [omit_fields(message, ("extra_content",)) for message in self.items]}
        return replace(self, body=self.body | fields, reasoning_by_call_id={})

    def find_reasoning(self, message: Json) -> ReasoningState | None:
        """Return the recorded reasoning of the tool calls in a chat message."""
        states = (self.reasoning_by_call_id.get(call.get("id")) for call in message.get("tool_calls") or ())
        return next(filter(None, states), None)

    def build_provider_body(self, model: str, limit_parameter: str, output_limit: int | None) -> dict[str, Any]:
        body = {name: value for name, value in self.body.items() if name not in _OUTPUT_LIMIT_PARAMETERS}
        if self.reasoning_by_call_id and self.operation == "chat":
            body["messages"] = [
                state.restore_chat_message(message) if (state := self.find_reasoning(message)) else message
                for message in self.items
            ]
        return body | {"model": model} | ({limit_parameter: output_limit} if output_limit else {})

    @cached_property
    def digest(self) -> str:
        return hash_parts(self.operation, json.dumps(self.body, sort_keys=True))

    @property
    def items(self) -> list[Json]:
        """The messages of a chat request, or the input items of a Responses request."""
        if self.operation == "responses":
            return list_input_items(self.body)
        return self.body["messages"] if self.operation == "chat" else []

    @property
    def tool_call_ids(self) -> list[str]:
        if self.operation == "responses":
            return [str(item["call_id"]) for item in self.items if "call_id" in item and is_model_output(item)]
        return [str(call["id"]) for call in _list_objects(self.items, "tool_calls") if "id" in call]

    @property
    def has_reasoning(self) -> bool:
        return bool(self.reasoning_by_call_id) or any(
            item.get("type") == "reasoning" if self.operation == "responses" else "extra_content" in item
            for item in self.items
        )

    @property
    def is_streaming(self) -> bool:
        return self.operation != "embeddings" and bool(self.body.get("stream"))

    @property
    def includes_usage(self) -> bool:
        return self.is_streaming and bool((self.body.get("stream_options") or {}).get("include_usage"))

    @property
    def choice_count(self) -> int:
        return (self.body.get("n") or 1) if self.operation != "embeddings" else 0

    @property
    def output_limit(self) -> int | None:
        return min(
            (self.body[name] for name in _OUTPUT_LIMIT_PARAMETERS if self.choice_count and self.body.get(name)),
            default=None,
        )

    @property
    def has_hosted_tools(self) -> bool:
        """Whether the request has a tool that the provider runs, such as web search.

        The content that such a tool reads is billed as input, without a limit.
        """
        if self.operation == "embeddings":
            return False
        # An input item of the type `additional_tools` also declares tools.
        tools = _list_objects([self.body, *self.items], "tools")
        return self.body.get("web_search_options") is not None or not all(map(_is_client_tool, tools))

    @property
    def service_tier(self) -> str | None:
        return self.body.get("service_tier") if self.operation != "embeddings" else None

    @property
    def max_input_tokens(self) -> int:
        """An upper bound of the input tokens. No tokenizer produces more tokens than the input has bytes."""
        if self.operation == "embeddings":
            return self.size_bytes
        parts = _list_objects(self.items, "content") + _list_objects(self.items, "output")
        attachment_count = sum(part.get("type") not in TEXT_PART_TYPES for part in parts)
        return (
            self.size_bytes
            + _TEMPLATE_TOKENS
            + _TOOLS_TOKENS * ("tools" in self.body)
            + _ATTACHMENT_TOKENS * attachment_count
        )


def _is_client_tool(tool: Json) -> bool:
    match tool:
        case {"type": "shell", "environment": {"type": "local"}} | {"type": "tool_search", "execution": "client"}:
            return True
    return tool.get("type") in _CLIENT_TOOL_TYPES


def _list_objects(parents: list[Json], field_name: str) -> list[Json]:
    """Return the objects in the list `field_name` of each of `parents`. Values of other types are skipped."""
    lists = (value for parent in parents if isinstance(value := parent.get(field_name), list))
    return [element for elements in lists for element in elements if isinstance(element, dict)]

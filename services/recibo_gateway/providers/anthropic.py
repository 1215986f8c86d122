"""Translates between OpenAI's format and Anthropic's Messages API."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, NoReturn

from anthropic import types
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from any_llm.providers.anthropic import AnthropicProvider
from any_llm.types.completion import CompletionParams
from pydantic import BaseModel, ValidationError

from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.translation.fields import Json

# any-llm keeps one signature for each message and omits redacted blocks, so the blocks are copied in native form.
_THINKING_TYPES = ("thinking", "redacted_thinking")
_THINKING_DELTA_FIELDS = {"thinking_delta": "thinking", "signature_delta": "signature"}
_EVENT_MODELS: dict[str, type[BaseModel]] = {
    "content_block_start": types.RawContentBlockStartEvent,
    "content_block_delta": types.RawContentBlockDeltaEvent,
    "message_delta": types.RawMessageDeltaEvent,
}


def build_headers(api_key: str) -> dict[str, str]:
    return {"x-api-key": api_key, "anthropic-version": "2023-06-01"}


def build_chat_request(
    params: CompletionParams, reasoning_by_call_id: Mapping[str, ReasoningState]
) -> tuple[str, Json]:
    body = AnthropicProvider._convert_completion_params(params, provider_name="anthropic")
    if unsupported := body.keys() - MessageCreateParamsStreaming.__annotations__:
        raise ValueError(f"anthropic does not support the parameter '{min(unsupported)}'")
    for message in body["messages"]:
        blocks = message["content"] if isinstance(message["content"], list) else []
        states = (reasoning_by_call_id.get(block["id"]) for block in blocks if block["type"] == "tool_use")
        if state := next(filter(None, states), None):
            message["content"] = state.blocks + [block for block in blocks if block["type"] not in _THINKING_TYPES]
    return "v1/messages", body


def parse_completion(response_body: Json, model: str, reasoning: ReasoningState) -> BaseModel:
    reasoning.blocks += [block for block in response_body["content"] if block["type"] in _THINKING_TYPES]
    return AnthropicProvider._convert_completion_response(_parse_model(types.Message, response_body))


async def parse_chunks(events: AsyncIterator[Json], model: str, reasoning: ReasoningState) -> AsyncIterator[BaseModel]:
    convert_chunk, usage = AnthropicProvider._convert_completion_chunk_response, {}
    async for event in events:
        event_type = event["type"]
        if event_type == "message_start":
            usage = event["message"]["usage"]
        elif event_type == "message_delta":
            usage |= {name: count for name, count in event["usage"].items() if count is not None}
        elif event_type == "message_stop":  # any-llm reads the usage from a message that the SDK's client attaches.
            message = types.Message.construct(usage=usage)
            yield convert_chunk(types.RawMessageStopEvent.construct(**event, message=message), model_id=model)
        elif event_type == "content_block_start" and event["content_block"]["type"] in _THINKING_TYPES:
            reasoning.blocks.append(dict(event["content_block"]))
        elif event_type == "content_block_delta" and (name := _THINKING_DELTA_FIELDS.get(event["delta"]["type"])):
            reasoning.blocks[-1][name] = reasoning.blocks[-1].get(name, "") + event["delta"][name]
        if event_type in _EVENT_MODELS:
            yield convert_chunk(_parse_model(_EVENT_MODELS[event_type], event), model_id=model)


def build_embeddings_requests(*_: object) -> NoReturn:
    raise ValueError("anthropic does not support embeddings")


parse_embeddings = build_embeddings_requests


def _parse_model(model_type: type[BaseModel], fields: Json) -> Any:
    """Validate `fields`. Fall back to the SDK's slower parser, which accepts unknown block types and stop reasons."""
    try:
        return model_type.model_validate(fields)
    except ValidationError:
        return model_type.model_construct(**fields)

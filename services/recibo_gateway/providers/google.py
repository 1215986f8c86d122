"""Translates between OpenAI's format and Google's Gemini API."""

import itertools
from collections.abc import AsyncIterator, Callable, Mapping
from types import SimpleNamespace
from typing import Any

from any_llm.providers.gemini import GeminiProvider
from any_llm.providers.gemini.utils import CodeExecutionState, _convert_response_to_response_dict
from any_llm.types.completion import CompletionParams
from any_llm.utils.embedding import apply_encoding_format, pop_encoding_format
from google.genai import _common, models, types
from pydantic import BaseModel, ValidationError

from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.translation.fields import Json

_MAX_EMBEDDING_INPUTS = 100
_STUB_CLIENT: Any = SimpleNamespace(vertexai=False)
"""The only client attribute that the SDK's converters read."""


def build_headers(api_key: str) -> dict[str, str]:
    return {"x-goog-api-key": api_key}


def build_chat_request(
    params: CompletionParams, reasoning_by_call_id: Mapping[str, ReasoningState]
) -> tuple[str, Json]:
    fields = GeminiProvider._convert_completion_params(params, provider_name="google")
    # The converters look up every possible field, which is much faster in a dictionary of the non-null fields.
    config = {name: value for name, value in vars(fields["config"]).items() if value is not None}
    if not (
        contents := [models._Content_to_mldev(content.model_dump(exclude_none=True)) for content in fields["contents"]]
    ):
        raise ValueError("`messages` needs at least one message that is not a system message")
    body = models._GenerateContentParameters_to_mldev(_STUB_CLIENT, {"model": fields["model"], "config": config})
    action = "streamGenerateContent?alt=sse" if params.stream else "generateContent"
    return _build_request(action, body | {"contents": contents})


def parse_completion(response_body: Json, model: str, reasoning: ReasoningState) -> BaseModel:
    fields = _convert_response_to_response_dict(_parse_response(response_body), provider_name="google")
    return GeminiProvider._convert_completion_response((fields, model))


async def parse_chunks(events: AsyncIterator[Json], model: str, reasoning: ReasoningState) -> AsyncIterator[BaseModel]:
    stream_state = {"tool_call_counter": [0], "code_execution_state": CodeExecutionState()}
    async for event in events:
        yield GeminiProvider._convert_completion_chunk_response(_parse_response(event), **stream_state)


def build_embeddings_requests(body: Json) -> list[tuple[str, Json]]:
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("`input` must be text, not tokens")
    pop_encoding_format(dict(body), "google")  # Rejects an unknown format before the request is billed.
    batches = itertools.batched(texts, _MAX_EMBEDDING_INPUTS, strict=False)
    return [_build_embeddings_request(body, batch) for batch in batches]


def _build_embeddings_request(body: Json, texts: tuple[str, ...]) -> tuple[str, Json]:
    fields = {
        "model": body["model"],
        "contents": [{"parts": [{"text": text}]} for text in texts],
        "config": types.EmbedContentConfig(output_dimensionality=body.get("dimensions")),
    }
    return _build_request("batchEmbedContents", models._EmbedContentParametersPrivate_to_mldev(_STUB_CLIENT, fields))


def parse_embeddings(response_bodies: list[Json], body: Json) -> BaseModel:
    response_body = {"embeddings": [embedding for batch in response_bodies for embedding in batch["embeddings"]]}
    result = _parse_model(types.EmbedContentResponse, response_body, models._EmbedContentResponse_from_mldev)
    converted = GeminiProvider._convert_embedding_response({"model": body["model"], "result": result})
    return apply_encoding_format(converted, body.get("encoding_format"))


def _build_request(action: str, body: Json) -> tuple[str, Json]:
    # The SDK defaults to v1, which lacks model aliases such as gemini-flash-latest.
    path = f"v1beta/{body.pop('_url')['model']}:{action}"
    return path, _common.encode_unserializable_types(_common.convert_to_dict(body))


def _parse_response(response_body: Json) -> types.GenerateContentResponse:
    response = _parse_model(types.GenerateContentResponse, response_body, models._GenerateContentResponse_from_mldev)
    for candidate in response.candidates or ():
        # A continuation would be another billed request without a reservation, so the response is marked as truncated.
        if candidate.continuation_token and candidate.finish_reason in (None, types.FinishReason.CONTINUATION):
            candidate.finish_reason = types.FinishReason.MAX_TOKENS
    return response


def _parse_model[ResponseModel: _common.BaseModel](
    model_type: type[ResponseModel], response_body: Json, rename_fields: Callable[[Json], Json]
) -> ResponseModel:
    """Validate `response_body`. Fall back to the SDK's slower parser, which accepts unknown and renamed fields."""
    try:
        return model_type.model_validate(response_body)
    except ValidationError:
        return model_type._from_response(response=rename_fields(response_body), kwargs={})

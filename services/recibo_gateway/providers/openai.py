"""The clients for OpenAI's APIs. They forward response bytes unchanged."""

import contextlib
from collections.abc import AsyncGenerator

from pydantic_core import from_json, to_json

from recibo._internal.sse import parse_sse_data
from recibo_contracts.config.workspace import Engine
from recibo_gateway.model_profiles import get_model_profile
from recibo_gateway.providers.errors import translating_request
from recibo_gateway.providers.http_client import ProviderHttpClient
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.translation.chat_output import FINAL_EVENT_TYPES
from recibo_gateway.translation.fields import Json, omit_fields
from recibo_gateway.translation.items import get_item_type, is_model_output, list_input_items
from recibo_platform.observability.message_conversion import ARGUMENT_FIELDS

_PATHS_BY_OPERATION = {"chat": "chat/completions", "responses": "responses", "embeddings": "embeddings"}


class OpenAiClient:
    def __init__(self, engine: Engine, api_key: str | None, http_client: ProviderHttpClient) -> None:
        self._engine = engine
        self._limit_parameter = "max_completion_tokens" if engine.provider == "openai" else "max_tokens"
        self._http_client = http_client
        self._headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {api_key}"} if api_key else {}
        )

    async def send_request(
        self, request: ModelRequest, output_limit: int | None, reasoning: ReasoningState
    ) -> AsyncGenerator[bytes]:
        is_responses = request.operation == "responses"
        with translating_request():
            body = (self._build_responses_body if is_responses else self._build_chat_body)(request, output_limit)
        async with contextlib.aclosing(self._post_body(request, body)) as documents:
            async for document in documents:
                # The substring tests avoid parsing the documents that have no reasoning to record.
                if is_responses and b'"call_id"' in document:
                    fields = from_json(document)
                    if not request.is_streaming or fields.get("type") in FINAL_EVENT_TYPES:
                        reasoning.record_output_items(fields.get("response", fields)["output"])
                elif not is_responses and (b'"tool_calls"' in document or b'"reasoning_content"' in document):
                    reasoning.record_chat_document(from_json(document))
                yield document

    def _build_chat_body(self, request: ModelRequest, output_limit: int | None) -> Json:
        body = request.build_provider_body(self._engine.model, self._limit_parameter, output_limit)
        if request.is_streaming:
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        return body

    def _build_responses_body(self, request: ModelRequest, output_limit: int | None) -> Json:
        """Return a request that depends on nothing that the provider has stored."""
        body = request.build_provider_body(self._engine.model, "max_output_tokens", output_limit)
        body["input"] = _build_stateless_input(request)
        body["store"] = bool(body.get("store"))
        if get_model_profile(self._engine).get("openai_supports_encrypted_reasoning_content"):
            body["include"] = list(dict.fromkeys([*(body.get("include") or ()), "reasoning.encrypted_content"]))
        return body

    async def _post_body(self, request: ModelRequest, body: Json) -> AsyncGenerator[bytes]:
        url = f"{self._http_client.url}/{_PATHS_BY_OPERATION[request.operation]}"
        async with contextlib.aclosing(self._http_client.post(url, self._headers, to_json(body))) as chunks:
            if request.is_streaming:
                async for document in parse_sse_data(chunks):
                    if document not in (b"", b"[DONE]"):
                        yield document
            else:
                yield b"".join([chunk async for chunk in chunks])


def _build_stateless_input(request: ModelRequest) -> list[Json]:
    """Return the input with each tool call's recorded reasoning, and without the ids that the provider would look up.

    Those ids may come from another provider, or from a response that was not stored.
    """
    source_items = list_input_items(request.body)
    items: list[Json] = []
    reasoning_ids = {item.get("id") for item in source_items if item.get("encrypted_content")}
    turn_start = 0
    for item in source_items:
        item_type = get_item_type(item)
        if item_type in ARGUMENT_FIELDS and (state := request.reasoning_by_call_id.get(item["call_id"])):
            items[turn_start:turn_start] = [block for block in state.blocks if block["id"] not in reasoning_ids]
            reasoning_ids.update(block["id"] for block in state.blocks)
        if item_type == "message" or item_type.removesuffix("_output") in ARGUMENT_FIELDS:
            items.append(omit_fields(item, ("id",)))
        elif item_type != "reasoning" or item.get("encrypted_content"):
            items.append(item)
        if not is_model_output(item):
            turn_start = len(items)
    return items

"""The client for Anthropic and Google. any-llm and the SDKs translate, and `ProviderHttpClient` sends the result."""

import contextlib
import importlib
from collections.abc import AsyncGenerator, AsyncIterator

from pydantic_core import from_json, to_json
lazy from any_llm.types.completion import CompletionParams

from recibo._internal.extras import require_extra
from recibo._internal.sse import parse_sse_data
from recibo_contracts.config.workspace import Engine
from recibo_gateway.providers.error_classification import check_document
from recibo_gateway.providers.errors import EngineError, translating_request
from recibo_gateway.providers.http_client import ProviderHttpClient, check_response_size
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.normalization import StreamNormalizer, normalize_request_body
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.providers.translator_protocol import FormatTranslator
from recibo_gateway.translation.fields import Json

_EMBEDDING_FIELDS = {"model", "input", "dimensions", "encoding_format"}


class AnyLlmClient:
    def __init__(self, name: str, engine: Engine, api_key: str | None, http_client: ProviderHttpClient) -> None:
        require_extra(engine.provider, f"The engine '{name}'")
        self._translator: FormatTranslator = importlib.import_module(f"recibo_gateway.providers.{engine.provider}")
        self._engine = engine
        self._http_client = http_client
        self._headers = {"Content-Type": "application/json"} | self._translator.build_headers(api_key or "")
        self._chat_fields = CompletionParams.model_fields.keys() - {"model_id", "n"} | {"model"}

    async def send_request(
        self, request: ModelRequest, output_limit: int | None, reasoning: ReasoningState
    ) -> AsyncGenerator[bytes]:
        translator, model = self._translator, self._engine.model
        with translating_request():
            body = normalize_request_body(self._engine, request, output_limit)
            requests = [(path, to_json(fields)) for path, fields in self._translate_request(request, body)]
        if request.is_streaming:
            normalizer = StreamNormalizer()
            async with contextlib.aclosing(self._post(*requests[0])) as byte_chunks:
                async for chunk in translator.parse_chunks(_parse_events(byte_chunks), model, reasoning):
                    if normalized := normalizer.normalize_chunk(chunk.model_dump(mode="json", exclude_none=True)):
                        reasoning.record_chat_document(normalized)
                        yield to_json(normalized)
            return
        response_bodies = await self._fetch_documents(requests)
        response = (
            translator.parse_completion(response_bodies[0], model, reasoning)
            if request.operation == "chat"
            else translator.parse_embeddings(response_bodies, body)
        )
        document = response.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
        reasoning.record_chat_document(document)
        yield to_json(document)

    def _translate_request(self, request: ModelRequest, body: Json) -> list[tuple[str, Json]]:
        """Return the path and body of each request. Only embeddings need several, and each input is in only one."""
        is_chat = request.operation == "chat"
        if unsupported := body.keys() - (self._chat_fields if is_chat else _EMBEDDING_FIELDS):
            raise ValueError(f"{self._engine.provider} does not support the parameter '{min(unsupported)}'")
        if not is_chat:
            return self._translator.build_embeddings_requests(body)
        params = CompletionParams(model_id=body.pop("model"), **body)
        return [self._translator.build_chat_request(params, request.reasoning_by_call_id)]

    async def _fetch_documents(self, requests: list[tuple[str, bytes]]) -> list[Json]:
        documents: list[Json] = []
        size_bytes = 0
        for path, data in requests:
            try:
                content = b"".join([byte_chunk async for byte_chunk in self._post(path, data)])
            except EngineError as error:
                error.billed |= bool(documents)
                raise
            check_response_size(size_bytes := size_bytes + len(content))
            documents.append(check_document(from_json(content)))
        return documents

    def _post(self, path: str, data: bytes) -> AsyncGenerator[bytes]:
        return self._http_client.post(f"{self._http_client.url}/{path}", self._headers, data)


async def _parse_events(byte_chunks: AsyncIterator[bytes]) -> AsyncIterator[Json]:
    async for document in parse_sse_data(byte_chunks):
        if document:
            yield check_document(from_json(document))

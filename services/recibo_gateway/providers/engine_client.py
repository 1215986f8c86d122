"""Sends a request to the API that an engine's model requires, and returns the response in the caller's format."""

import contextlib
import re
from collections.abc import AsyncGenerator, Callable
from typing import Protocol

from pydantic_core import from_json, to_json

from recibo_contracts.config.workspace import Engine
from recibo_contracts.errors import describe_error
from recibo_gateway.engine_parameters import adapt_request_body
from recibo_gateway.model_profiles import accepts_stop_sequences, get_model_profile, requires_responses_api
from recibo_gateway.providers.any_llm import AnyLlmClient
from recibo_gateway.providers.error_classification import check_document
from recibo_gateway.providers.errors import EngineError, translating_request
from recibo_gateway.providers.http_client import ProviderHttpClient
from recibo_gateway.providers.model_request import ModelOperation, ModelRequest
from recibo_gateway.providers.openai import OpenAiClient
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.providers.stop_sequences import StopSequenceFilter, list_stop_sequences
from recibo_gateway.providers.upstream_request import build_upstream_body, select_upstream_operation
from recibo_gateway.translation.chat_output import ChatChunkBuilder, build_completion
from recibo_gateway.translation.fields import Json, omit_fields
from recibo_gateway.translation.responses_output import ResponseEventBuilder, build_response

# No library lists every model that requires Responses, so the provider's errors are the final authority.
_RESPONSES_REQUIRED_PATTERN = re.compile(r"v1/responses|not a chat model")
_REASONING_REJECTED_PATTERN = re.compile(r"signature|encrypted.content|`thinking`|block is bound", re.IGNORECASE)


class ProviderClient(Protocol):
    def send_request(
        self, request: ModelRequest, output_limit: int | None, reasoning: ReasoningState
    ) -> AsyncGenerator[bytes]:
        """Yield JSON documents in the format of `request`: one body, or each chunk or event of a stream.

        The response's reasoning is recorded in `reasoning`. A failure raises `EngineError`.
        """


class EngineClient:
    """A `ProviderClient` for every operation."""

    def __init__(self, name: str, engine: Engine, api_key: str | None, http_client: ProviderHttpClient) -> None:
        self._engine = engine
        self._is_openai_format = engine.provider in ("openai", "openai-compatible")
        self._client: ProviderClient = (
            OpenAiClient(engine, api_key, http_client)
            if self._is_openai_format
            else AnyLlmClient(name, engine, api_key, http_client)
        )
        self._is_responses_only = False
        # These calls perform the lazy imports at start-up instead of in the first request.
        get_model_profile(engine)
        requires_responses_api(engine, {})
        self._accepts_stop = accepts_stop_sequences(engine)

    async def send_request(
        self, request: ModelRequest, output_limit: int | None, reasoning: ReasoningState
    ) -> AsyncGenerator[bytes]:
        """Send `request`. It is sent again only after a rejection, which is free, so at most one request is billed."""
        with translating_request():
            operation = self._select_operation(request)
        has_changed_operation, sends_stop = False, self._accepts_stop
        while True:
            try:
                documents = self._send_with_stop_sequences(operation, request, output_limit, reasoning, sends_stop)
                async with contextlib.aclosing(documents):
                    async for document in documents:
                        yield document
                return
            except EngineError as error:
                if error.billed or error.status not in (400, 404):
                    raise
                if not has_changed_operation and (alternative := self._find_alternative_operation(operation, error)):
                    operation, has_changed_operation = alternative, True
                    self._is_responses_only = alternative == "responses" and error.status == 404
                elif sends_stop and error.param == "stop" and list_stop_sequences(request.body) is not None:
                    # The model has no profile, as with an Azure deployment's name, or it rejects only these sequences.
                    sends_stop = False
                    self._accepts_stop &= error.code != "unsupported_parameter"
                elif request.has_reasoning and _REASONING_REJECTED_PATTERN.search(error.reason):
                    # The caller changed the earlier messages, or the reasoning is from another model or account.
                    request = request.remove_reasoning()
                else:
                    raise
            except Exception as error:
                raise EngineError(f"the response cannot be translated: {describe_error(error)}", billed=True) from None

    def _select_operation(self, request: ModelRequest) -> ModelOperation:
        if self._is_responses_only and request.operation != "embeddings":
            return "responses"
        return select_upstream_operation(self._engine, request.operation, request.body)

    def _find_alternative_operation(self, operation: ModelOperation, error: EngineError) -> ModelOperation | None:
        if operation == "chat" and self._is_openai_format and _RESPONSES_REQUIRED_PATTERN.search(error.reason):
            return "responses"
        # The `base_url` of an `openai` engine may be a proxy that has only Chat Completions.
        is_unknown_path = error.status == 404 and not (error.code or error.param)
        return "chat" if operation == "responses" and is_unknown_path else None

    def _send_with_stop_sequences(
        self,
        operation: ModelOperation,
        request: ModelRequest,
        output_limit: int | None,
        reasoning: ReasoningState,
        sends_stop: bool,
    ) -> AsyncGenerator[bytes]:
        """Apply `stop` to the response instead of sending it, if `sends_stop` is false or the API is Responses."""
        sequences = list_stop_sequences(request.body) if request.operation == "chat" else None
        if sequences is None or (sends_stop and operation == "chat"):
            return self._send_as(operation, request, output_limit, reasoning)
        request = request.replace_body(omit_fields(request.body, ("stop",)))
        documents = self._send_as(operation, request, output_limit, reasoning)
        return _convert_documents(documents, StopSequenceFilter(sequences).filter_document) if sequences else documents

    def _send_as(
        self, operation: ModelOperation, request: ModelRequest, output_limit: int | None, reasoning: ReasoningState
    ) -> AsyncGenerator[bytes]:
        with translating_request():
            body = build_upstream_body(self._engine, request.operation, operation, request.body)
        documents = self._client.send_request(request.replace_body(body, operation), output_limit, reasoning)
        if operation == request.operation:
            return documents
        if operation == "responses":
            convert = ChatChunkBuilder().add_event if request.is_streaming else lambda body: [build_completion(body)]
            return _convert_documents(documents, convert)
        # A response repeats the parameters of its request.
        adapted_body = adapt_request_body(self._engine, request.operation, request.body)
        if request.is_streaming:
            builder = ResponseEventBuilder(adapted_body)
            return _convert_documents(documents, builder.add_chunk, builder.finish_stream)
        return _convert_documents(documents, lambda completion: [build_response(adapted_body, completion)])


async def _convert_documents(
    documents: AsyncGenerator[bytes], convert: Callable[[Json], list[Json]], finish: Callable[[], list[Json]] = list
) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(documents):
        async for document in documents:
            for converted in convert(check_document(from_json(document))):
                yield to_json(converted)
    for converted in finish():
        yield to_json(converted)

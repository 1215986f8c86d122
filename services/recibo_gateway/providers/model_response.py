"""Validates a provider's response, forwards stream chunks to the caller, and buffers the content for replay."""

from typing import Annotated, Any, Protocol

from pydantic import AliasChoices, BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json

from recibo_gateway.providers.error_classification import check_document
from recibo_gateway.providers.errors import EngineError
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.pricing import TokenUsage
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.translation.chat_output import FINAL_EVENT_TYPES
from recibo_gateway.translation.fields import Json

_TokenCount = Annotated[int, Field(ge=0, le=10**10)] | None
_PREAMBLE_EVENT_TYPES = ("response.created", "response.queued", "response.in_progress")


class _CacheWrites(BaseModel):
    ephemeral_1h_input_tokens: _TokenCount = None


class _InputDetails(BaseModel):
    cached_tokens: _TokenCount = None
    cache_write_tokens: _TokenCount = None
    cache_creation_token_details: _CacheWrites | None = None


class _Usage(BaseModel):
    prompt_tokens: _TokenCount = Field(None, validation_alias=AliasChoices("prompt_tokens", "input_tokens"))
    completion_tokens: _TokenCount = Field(None, validation_alias=AliasChoices("completion_tokens", "output_tokens"))
    total_tokens: _TokenCount = None
    prompt_tokens_details: _InputDetails | None = Field(
        None, validation_alias=AliasChoices("prompt_tokens_details", "input_tokens_details")
    )


class _Choice(BaseModel):
    message: dict[str, Any] | None = None
    finish_reason: str | None = None


class _Document(BaseModel):
    """The fields of a response, a stream chunk or a stream event that the gateway uses."""

    error: Any = None
    choices: list[_Choice] | None = None
    data: list[dict[str, Any]] | None = None
    usage: _Usage | None = None
    service_tier: str | None = None


class _ResponsesDocument(_Document):
    type: Annotated[str, Field(pattern=r"^[\w.]+$")] | None = None
    response: _ResponsesDocument | None = None
    id: str | None = None
    status: str | None = None
    output: list[Json] | None = None
    incomplete_details: Json | None = None


class ModelOutput(BaseModel):
    """The parts of a response that a later request may need."""

    reasoning: ReasoningState = Field(default_factory=ReasoningState)
    response_id: str | None = None
    items: list[Json] = Field(default_factory=list)
    """Only a Responses request has a `response_id` and `items`."""


class ResponseWriter(Protocol):
    """The open HTTP response."""

    @property
    def started(self) -> bool: ...

    async def send_frames(self, frames: bytes) -> None: ...


class ModelResponse:
    """Accumulates JSON documents: one response body, or the chunks of a stream, which it forwards immediately."""

    def __init__(self, request: ModelRequest, writer: ResponseWriter | None) -> None:
        self._request = request
        self._writer = writer
        self._content = bytearray()
        self._finish_reasons: set[str] = set()
        self.sent_size_bytes = 0
        """The length of the prefix of `content` that the caller has received."""
        self.usage: TokenUsage | None = None
        self.service_tier = request.service_tier
        """The tier that served the request, which may differ from the requested tier."""
        self.output = ModelOutput()

    @property
    def content(self) -> bytes:
        return bytes(self._content)

    @property
    def is_truncated(self) -> bool:
        return "length" in self._finish_reasons

    async def process_document(self, document: bytes) -> None:
        fields = self._parse_document(document)
        if isinstance(fields, _ResponsesDocument):
            await self._process_responses_document(document, fields)
            return
        self._update_usage(fields)
        self._finish_reasons.update(choice.finish_reason for choice in fields.choices or () if choice.finish_reason)
        if not self._request.is_streaming:
            self._content += document
        # The gateway always requests usage, but forwards the usage chunk only if the caller requested it.
        elif fields.choices or (fields.usage and self._request.includes_usage):
            self._content += _build_data_line(document)
            await self._send_unsent_frames()

    async def _process_responses_document(self, document: bytes, fields: _ResponsesDocument) -> None:
        if not self._request.is_streaming:
            self._content += document
            self._record_final_response(fields)
            return
        self._content += b"event: %b\n%b" % ((fields.type or "message").encode(), _build_data_line(document))
        # The final event is withheld until the response is stored, because the caller's next request may refer to it.
        # The first events are withheld until there is content, so that fallback remains possible.
        if fields.type in FINAL_EVENT_TYPES:
            self._record_final_response(fields.response)
        elif fields.type not in _PREAMBLE_EVENT_TYPES and not self._finish_reasons:
            await self._send_unsent_frames()

    def _record_final_response(self, response: _ResponsesDocument | None) -> None:
        if response is None or response.output is None or response.status not in ("completed", "incomplete"):
            raise EngineError("the response is not a finished response in OpenAI's format", billed=True)
        self._update_usage(response)
        self.output.response_id, self.output.items = response.id, response.output
        is_truncated = (response.incomplete_details or {}).get("reason") == "max_output_tokens"
        self._finish_reasons.add("length" if is_truncated else "stop")

    async def _send_unsent_frames(self) -> None:
        if self._writer is None:
            return
        frames, self.sent_size_bytes = bytes(self._content[self.sent_size_bytes :]), len(self._content)
        await self._writer.send_frames(frames)

    def check_complete(self) -> None:
        if self._request.is_streaming and not self._finish_reasons:
            raise EngineError("the stream ended without a finish reason", billed=True)

    def _parse_document(self, document: bytes) -> _Document:
        document_type = _ResponsesDocument if self._request.operation == "responses" else _Document
        try:
            fields = document_type.model_validate_json(document)
        except ValidationError:
            raise EngineError("the response is not in OpenAI's format", billed=True) from None
        if fields.error or getattr(fields, "type", None) in ("error", "response.failed"):
            check_document(from_json(document))
        if isinstance(fields, _ResponsesDocument):
            return fields
        parts = (
            fields.data
            if self._request.operation == "embeddings"
            else [choice.message for choice in fields.choices or ()]
        )
        if not self._request.is_streaming and not (parts and all(parts)):
            raise EngineError("the response is empty", billed=True)
        return fields

    def _update_usage(self, document: _Document) -> None:
        """Merge the usage in `document` into `usage`.

        Some providers send running totals, some count reasoning tokens only in the total, and some send zeros.
        """
        self.service_tier = document.service_tier or self.service_tier
        if (reported := document.usage) is None:
            return
        previous, details = self.usage or TokenUsage(), reported.prompt_tokens_details or _InputDetails()
        input_tokens = max(previous.input_tokens, reported.prompt_tokens or 0)
        output_tokens = max(
            previous.output_tokens, reported.completion_tokens or 0, (reported.total_tokens or 0) - input_tokens
        )
        cache_read_tokens = min(max(previous.cache_read_tokens, details.cached_tokens or 0), input_tokens)
        cache_write_tokens = min(
            max(previous.cache_write_tokens, details.cache_write_tokens or 0), input_tokens - cache_read_tokens
        )
        reported_1h_tokens = (
            write_details := details.cache_creation_token_details
        ) and write_details.ephemeral_1h_input_tokens
        cache_write_1h_tokens = min(max(previous.cache_write_1h_tokens, reported_1h_tokens or 0), cache_write_tokens)
        if input_tokens or reported.total_tokens:
            self.usage = TokenUsage(
                input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cache_write_1h_tokens
            )


def _build_data_line(document: bytes) -> bytes:
    return b"data: %b\n\n" % (to_json(from_json(document)) if b"\n" in document else document)

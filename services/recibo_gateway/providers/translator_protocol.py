"""The interface of the modules that translate Anthropic's and Google's formats with library converters.

The gateway does not use the libraries' clients: they block the event loop for about 20 ms to build a request with 30
tool calls in its history. Some converters are private, so the libraries are pinned to a minor version, and a test
compares the gateway's translation with the clients'.
"""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Protocol

from pydantic import BaseModel

from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.translation.fields import Json


class FormatTranslator(Protocol):
    """One provider's module. `build_*_request` returns a path and a body; `parse_*` returns OpenAI-format models."""

    def build_headers(self, api_key: str) -> dict[str, str]: ...

    def build_chat_request(
        self, params: Any, reasoning_by_call_id: Mapping[str, ReasoningState]
    ) -> tuple[str, Json]: ...

    def parse_completion(self, response_body: Json, model: str, reasoning: ReasoningState) -> BaseModel: ...

    def parse_chunks(
        self, events: AsyncIterator[Json], model: str, reasoning: ReasoningState
    ) -> AsyncIterator[BaseModel]: ...

    def build_embeddings_requests(self, body: Json) -> list[tuple[str, Json]]: ...

    def parse_embeddings(self, response_bodies: list[Json], body: Json) -> BaseModel: ...

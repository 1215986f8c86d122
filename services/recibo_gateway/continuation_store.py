"""Stores what a later request needs from a response: its reasoning, and the history behind its id.

The state is in PostgreSQL and not at a provider, so it is available on every replica and to every engine. It is saved
with the request's row, so a recorded response has it too, and it is encrypted and deleted with that row.
"""

from collections.abc import AsyncIterator, Iterable
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from recibo_contracts import limits
from recibo_contracts.ids import generate_execution_id, hash_parts
from recibo_gateway.auth import GatewayCaller
from recibo_gateway.providers.model_response import ModelOutput
from recibo_gateway.translation.fields import Json
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.runtime.request_memory import MAX_UNBUDGETED_RESPONSE_BYTES, request_memory

_HISTORY_COPY_COUNT = 3
"""The row's data, its decrypted copy and its parsed value; or a request's body, its translation and its record."""
_KINDS_WITH_INPUT = ("continuation", "response")
"""A continuation that is found by another kind of key is returned without its `input_items`."""


class ContinuationKey(NamedTuple):
    kind: Literal["continuation", "tool_call", "response", "item", "input"]
    value: str


class Continuation(BaseModel):
    """The stored state of one response."""

    id: str = Field(default_factory=generate_execution_id)
    model_identity: str
    output: ModelOutput
    ancestor_ids: list[str] = Field(default_factory=list)
    input_items: list[Json] = Field(default_factory=list)
    """The request's input is the `input_items` of each ancestor, followed by these. A history is thus stored once."""


class EncodedContinuation(NamedTuple):
    data: bytes | None = None
    keys: tuple[str, ...] = ()


class ContinuationStore:
    """A key finds only the responses to the same specialist or flow in the same conversation."""

    def __init__(self, database: Session, caller: GatewayCaller) -> None:
        self._database = database
        self._scope = (caller.receipt.conversation_id, "flow" if caller.is_graph_node else "worker", caller.name)

    async def fetch_continuations(self, keys: Iterable[ContinuationKey]) -> dict[ContinuationKey, Continuation]:
        """Return the most recent continuation for each of `keys` that has one."""
        keys_by_digest = {self._hash_key(key): key for key in keys}
        continuations: dict[ContinuationKey, Continuation] = {}
        async for digests, data in self._read_rows(list(keys_by_digest)):
            continuation = Continuation.model_validate_json(data)
            row_keys = [keys_by_digest[digest] for digest in digests]
            # Each row may have a copy of the whole history, if the client rewrites that history between requests.
            if not any(key.kind in _KINDS_WITH_INPUT for key in row_keys):
                continuation.input_items = []
            continuations |= dict.fromkeys(row_keys, continuation)
        return continuations

    def encode_continuation(self, continuation: Continuation, keys: Iterable[ContinuationKey]) -> EncodedContinuation:
        return EncodedContinuation(continuation.model_dump_json().encode(), tuple({*map(self._hash_key, keys)}))

    async def _read_rows(self, digests: list[str]) -> AsyncIterator[tuple[list[str], bytes]]:
        """Yield each row's matching digests and data. Large data is read in batches, after its memory is reserved."""
        max_bytes, is_reserved = MAX_UNBUDGETED_RESPONSE_BYTES, False
        while digests:
            rows = await queries.model_requests.list_continuations(self._database, keys=digests, max_bytes=max_bytes)
            for row in rows:
                if row.continuation is not None:
                    yield row.keys, row.continuation
            unread_rows = [row for row in rows if row.continuation is None]
            digests = [digest for row in unread_rows for digest in row.keys]
            if unread_rows:
                sizes = [row.size_bytes for row in unread_rows]
                max_bytes = max(min(sum(sizes), limits.MAX_PAYLOAD_BYTES), *sizes)
                if not is_reserved:
                    await reserve_history_memory(max_bytes)
                    is_reserved = True

    def _hash_key(self, key: ContinuationKey) -> str:
        return hash_parts(*self._scope, *key)


async def reserve_history_memory(size_bytes: int) -> None:
    """Wait for the memory that the current request needs to process `size_bytes` of stored items."""
    if size_bytes > MAX_UNBUDGETED_RESPONSE_BYTES and (memory := request_memory.get()):
        await memory.extend_body(_HISTORY_COPY_COUNT * size_bytes)

"""Encodes a batch of rows, and their payloads, as the parameters of one statement."""

from collections.abc import Container, Sequence
from typing import Any, TypedDict

from pydantic_core import to_json

from recibo_platform.database.payload_reader import StoredBlocks
from recibo_platform.encryption.keyring import CIPHERTEXT_MARKER, keyring
from recibo_platform.payloads.encoding import encode_payload
from recibo_platform.payloads.references import compute_scope, encode_leaf
from recibo_platform.payloads.small_payloads import MIN_STRING_BYTES, find_shared_string

MIN_SHARED_BYTES = 4096
"""A smaller input or output stays in its row, because reading blocks takes a second statement."""
MIN_SPLIT_RESULT_BYTES = 1800
"""A direct grant's output is seldom read, and its blocks usually recur in the next checkpoint or input."""
_MIN_SPLIT_STATE_BYTES = 2048
"""State is split from a smaller size than inputs and outputs, because it is read only when a run starts."""


def encode_rows(batch: Sequence[Any]) -> str:
    """Return `batch` as JSON. One JSON parameter costs a fraction of what an array for each column costs."""
    return to_json(batch).decode() if batch else "[]"


class _BlockRecord(TypedDict):
    """An element of a statement's `blocks` parameter."""

    owner: str
    scope: str
    digest: str
    start: int
    size: int


class PayloadBuffer:
    """The encrypted payloads of a batch, concatenated. A row refers to its payload by start and size."""

    def __init__(self) -> None:
        self._payloads: list[bytes] = []
        self.size = 0
        self.blocks: list[_BlockRecord] = []
        """The statement must insert each block if, and only if, it writes the block's owner."""
        self.digests_by_owner: dict[str, set[bytes]] = {}
        """The digests of blocks that are stored once their owner is written."""

    def add(self, data: bytes | None) -> tuple[int | None, int | None]:
        """Append `data`, and return its one-based start and its size in bytes, or two Nones if `data` is None."""
        return (None, None) if data is None else self._append(keyring.encrypt(data))

    def add_shared(
        self,
        data: bytes | None,
        owner_id: str,
        conversation_id: str,
        stored_digests: Container[bytes] | None = None,
        min_bytes: int = MIN_SHARED_BYTES,
    ) -> tuple[int | None, int | None]:
        """Like `add`, but store `data` as blocks of its conversation if it has at least `min_bytes`.

        `owner_id` is the execution or the call whose write may be rejected. Each owner lists its own blocks, so that no
        reference depends on another owner's write. The blocks in `stored_digests` must already be committed.
        """
        if data is None or len(data) < min_bytes:
            return self.add(data)
        scope = compute_scope(conversation_id)
        owner_digests = self.digests_by_owner.setdefault(owner_id, set())
        encoded = encode_payload(
            data,
            scope,
            None if stored_digests is None else lambda digest: digest in stored_digests or digest in owner_digests,
        )
        for digest, block in encoded.blocks.items():
            self._add_block(owner_id, scope, digest, block)
        owner_digests.update(digest for digest, _ in encoded.entries)
        return self._append(encoded.value)

    def add_state(self, data: bytes, owner_id: str, stored: StoredBlocks) -> tuple[int | None, int | None]:
        """Like `add_shared`, for a value of a checkpoint. A small one shares only its longest string."""
        if len(data) >= _MIN_SPLIT_STATE_BYTES:
            return self.add_shared(data, owner_id, stored.conversation_id, stored.digests, _MIN_SPLIT_STATE_BYTES)
        if len(data) < MIN_STRING_BYTES:
            return self.add(data)
        if not (stored.latest_string and stored.latest_string.content in data):
            stored.latest_string = (
                find_shared_string(data, compute_scope(stored.conversation_id)) or stored.latest_string
            )
        return self.add_with_latest_string(data, owner_id, stored)

    def add_with_latest_string(
        self, data: bytes | None, owner_id: str, stored: StoredBlocks, min_bytes: int = MIN_SHARED_BYTES
    ) -> tuple[int | None, int | None]:
        """Like `add_shared`, but a payload below `min_bytes` is shared too if it contains `stored.latest_string`."""
        if data and len(data) < min_bytes and (string := stored.latest_string):
            reference = None if data.startswith(CIPHERTEXT_MARKER) else string.encode_reference(data)
            if reference:
                if string.digest not in stored.digests:
                    self._add_block(owner_id, string.scope, string.digest, encode_leaf(string.content))
                return self._append(reference)
        return self.add_shared(data, owner_id, stored.conversation_id, stored.digests, min_bytes)

    def _add_block(self, owner_id: str, scope: bytes, digest: bytes, data: bytes) -> None:
        owner_digests = self.digests_by_owner.setdefault(owner_id, set())
        if digest not in owner_digests:
            owner_digests.add(digest)
            start, size = self._append(data)
            self.blocks.append(
                {"owner": owner_id, "scope": scope.hex(), "digest": digest.hex(), "start": start, "size": size}
            )

    def _append(self, value: bytes) -> tuple[int, int]:
        self._payloads.append(value)
        self.size += len(value)
        return self.size - len(value) + 1, len(value)

    def to_bytearray(self) -> bytearray:
        """Return the buffer. A session would treat `bytes` as one payload, and encrypt it again."""
        return bytearray().join(self._payloads)

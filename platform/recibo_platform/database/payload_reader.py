"""Turns the `bytea` values of a result into payloads: it decrypts them, and replaces references with their content."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader

from recibo_platform.database import queries
from recibo_platform.database.executor import Connection
from recibo_platform.encryption.keyring import Damaged, MissingKey, keyring
from recibo_platform.observability.logging import log
from recibo_platform.payloads.cache import CachedPayload, payload_cache
from recibo_platform.payloads.read_listener import payload_read_listener
from recibo_platform.payloads.references import REFERENCE_MARKER, PayloadReference, compute_scope
from recibo_platform.payloads.small_payloads import SharedString


@dataclass(slots=True)
class StoredBlocks:
    """The digests of blocks that are known to be committed in one conversation, and need not be sent again."""

    conversation_id: str
    digests: set[bytes] = field(default_factory=set)
    latest_string: SharedString | None = None
    """The string that a small payload shared last. Its block is committed only if its digest is in `digests`."""


class _RawLoader(Loader):
    format = psycopg.pq.Format.BINARY

    def load(self, data: Buffer) -> Any:
        return bytes(data)


class PayloadLoader(_RawLoader):
    """Loads every `bytea` column, including those of LangGraph's own queries, as plaintext or a `PayloadReference`."""

    reference_count: ClassVar[int] = 0
    """The number of references that this process has loaded. If a statement leaves it unchanged, it returned none."""

    def load(self, data: Buffer) -> Any:
        value = bytes(data)
        if value.startswith(REFERENCE_MARKER):
            PayloadLoader.reference_count += 1
            return PayloadReference.from_bytes(value)
        return _read_strictly(keyring.decrypt, value)


class LenientPayloadLoader(PayloadLoader):
    """Returns None for a payload that cannot be decrypted, instead of raising an error."""

    def load(self, data: Buffer) -> Any:
        return _read_leniently(super().load, data)


def _read_strictly[Source](decode_payload: Callable[[Source], Any], source: Source) -> Any:
    try:
        return decode_payload(source)
    except MissingKey as error:
        _warn_missing_key_once(str(error))  # Most readers retry without logging, as they do in an outage.
        raise


def _read_leniently[Source](decode_payload: Callable[[Source], Any], source: Source) -> Any:
    try:
        if isinstance(value := _read_strictly(decode_payload, source), bytes):
            value.decode()  # Ciphertext whose marker byte was corrupted would be taken for plaintext.
    except Damaged, MissingKey, UnicodeDecodeError:
        return None
    return value


@functools.cache
def _warn_missing_key_once(reason: str) -> None:
    log.warning("waiting for an encryption key", reason=reason)


async def resolve_references(
    connection: Connection,
    rows: Iterable[Iterable[Any]],
    *,
    is_lenient: bool = False,
    stored_blocks: StoredBlocks | None = None,
) -> list[list[Any]]:
    """Return the columns of `rows`, with each `PayloadReference` replaced by its payload.

    One statement reads the blocks whose content is not cached.

    Blocks are immutable, and are deleted only with their conversation, so this need not share the snapshot of `rows`.
    If that conversation is deleted in between, its payloads are reported as damaged.
    The blocks that are read from the conversation of `stored_blocks` are added to it.
    """
    columns = [list(row) for row in rows]
    reads: dict[PayloadReference, _PayloadRead] = {}
    _map_references(columns, lambda reference: reads.setdefault(reference, _PayloadRead(reference)))
    if not reads:
        return columns
    if listener := payload_read_listener.get():
        listener(sum(reference.end - reference.start for reference in reads))
    if pending_reads := [read for read in reads.values() if read.uncached_range]:
        parameters = [[read.uncached_range.hex() for read in pending_reads]]
        for index, start, digest, leaf in await connection.run(
            queries.payloads.list_payload_blocks.text, parameters, _RawLoader
        ):
            pending_reads[index].digests.append(digest)
            if leaf is not None:
                pending_reads[index].leaves.append((start, leaf))
    read_payload = _read_leniently if is_lenient else _read_strictly
    payloads = {reference: read_payload(_PayloadRead.assemble_payload, read) for reference, read in reads.items()}
    if stored_blocks:
        await _record_stored_blocks(connection, stored_blocks, reads.values())
    return _map_references(columns, payloads.__getitem__)


class _PayloadRead:
    """The read of one reference, whose leading entries may be cached."""

    def __init__(self, reference: PayloadReference) -> None:
        self.reference = reference
        self.leaves: list[tuple[int, bytes]] = []
        self.digests: list[bytes] = []
        """The digests of the blocks that were read."""
        self._entries = reference.list_entries()
        blocks_end = reference.head_size + sum(size for _, size in self._entries)
        self._has_all_blocks = reference.start == 0 and reference.end >= blocks_end
        self._base, self._prefix = (
            payload_cache.find_prefix(reference.scope, self._entries) if self._has_all_blocks else (None, b"")
        )
        start = reference.head_size + len(self._prefix) if self._prefix else reference.start
        self.uncached_range = dataclasses.replace(reference, start=start).to_bytes() if start < blocks_end else b""
        """A reference to the blocks that must be read. Empty if there are none."""

    def assemble_payload(self) -> bytes:
        reference, base = self.reference, self._base
        data = reference.assemble_payload(self.leaves, self._prefix)
        if self._has_all_blocks and self.uncached_range:
            superseded = None if base and base.resume_points else base  # The encoder needs its resume points.
            payload_cache.add_payload(
                reference.scope, CachedPayload(data, reference.head_size, self._entries), superseded
            )
        return data


async def _record_stored_blocks(
    connection: Connection, stored_blocks: StoredBlocks, reads: Iterable[_PayloadRead]
) -> None:
    """Add the blocks of `reads` to `stored_blocks`, and the top blocks of cached payloads if they are stored.

    A cached payload may have been rolled back or erased. A stored block's descendants are always stored.
    """
    scope = compute_scope(stored_blocks.conversation_id)
    for read in reads:
        if read.reference.scope == scope:
            stored_blocks.digests.update(read.digests)
    cached_digests = {digest for payload in payload_cache.list_payloads(scope) for digest, _ in payload.entries}
    if hex_digests := [digest.hex() for digest in cached_digests - stored_blocks.digests]:
        rows = await connection.run(queries.payloads.list_stored_digests.text, [scope.hex(), hex_digests])
        stored_blocks.digests.update(bytes.fromhex(hex_digest) for (hex_digest,) in rows)


def _map_references(values: list[Any], map_reference: Callable[[PayloadReference], Any]) -> list[Any]:
    return [
        map_reference(value)
        if type(value) is PayloadReference
        else _map_references(value, map_reference)
        if type(value) is list
        else value
        for value in values
    ]

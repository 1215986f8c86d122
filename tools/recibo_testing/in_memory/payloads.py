"""The payload parameters of batch statements. In-memory rows contain whole payloads, never references."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from pydantic_core import from_json

from recibo_platform.payloads.references import ENTRY, REFERENCE_MARKER, PayloadReference
from recibo_testing.in_memory.tables import Tables

type Blocks = Mapping[tuple[bytes, bytes], bytes]
"""By scope and digest."""


def store_blocks(db: Tables, blocks: str, payloads: bytearray, written_ids: Container[str]) -> None:
    """Insert the elements of the `blocks` parameter whose owner is in `written_ids`."""
    for block in from_json(blocks):
        if block["owner"] in written_ids:
            key = bytes.fromhex(block["scope"]), bytes.fromhex(block["digest"])
            db.payload_blocks.setdefault(key, _slice_buffer(payloads, block["start"], block["size"]))


def slice_payload(db: Tables, payloads: bytearray, item: dict[str, Any], prefix: str = "") -> bytes | None:
    """Return the payload that the batch item's `start` and `size` select. Its blocks must already be stored."""
    if (start := item.get(f"{prefix}start")) is None:
        return None
    value = _slice_buffer(payloads, start, item[f"{prefix}size"])
    if not value.startswith(REFERENCE_MARKER):
        return value
    return read_payload(db.payload_blocks, PayloadReference.from_bytes(value))


def read_payload(blocks: Blocks, reference: PayloadReference) -> bytes:
    return reference.assemble_payload(_list_leaves(blocks, reference.scope, reference.entries, reference.head_size))


def _list_leaves(blocks: Blocks, scope: bytes, entries: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    for digest, size in ENTRY.iter_unpack(entries):
        data = blocks.get((scope, digest))
        if data and data.startswith(REFERENCE_MARKER):
            yield from _list_leaves(blocks, scope, PayloadReference.from_bytes(data).entries, offset)
        elif data:
            yield offset, data
        offset += size


def _slice_buffer(payloads: bytearray, start: int, size: int) -> bytes:
    """`start` is 1-based, as in SQL."""
    return bytes(payloads[start - 1 : start - 1 + size])

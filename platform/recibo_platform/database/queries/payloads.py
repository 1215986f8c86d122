"""Payloads that are stored as blocks."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class PayloadBlockRow(NamedTuple):
    reference_index: int
    start: int
    digest: bytes
    leaf: bytes | None


@query
def list_payload_blocks(*, hex_references: list[str]) -> list[PayloadBlockRow]:
    """Return the blocks in the range of each reference, with their offsets. `leaf` is None for an inner block."""


class StoredDigestRow(NamedTuple):
    hex_digest: str


@query
def list_stored_digests(*, hex_scope: str, hex_digests: list[str]) -> list[StoredDigestRow]:
    """Return those of `hex_digests` that name a block of the scope."""

"""Encodes the metadata of threads, runs, assistants and crons."""

from typing import Any

from pydantic_core import to_json

from recibo_contracts.errors import InvalidPayload, LimitExceeded

MAX_METADATA_BYTES = 64 * 1024


def encode_metadata(metadata: dict[str, Any] | None) -> str:
    """Return `metadata` as JSON that PostgreSQL's `jsonb` accepts."""
    try:
        data = to_json(metadata or {}, inf_nan_mode="null")
    except ValueError:
        raise InvalidPayload("`metadata` has a string with an unpaired surrogate.") from None
    if len(data) > MAX_METADATA_BYTES:
        raise LimitExceeded(f"`metadata` is {len(data):,} bytes; the limit is {MAX_METADATA_BYTES:,}.")
    if b"\\u0000" in data.replace(b"\\\\", b""):
        raise InvalidPayload("`metadata` has a string with the character U+0000.")
    return data.decode()

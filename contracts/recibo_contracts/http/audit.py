"""The state of the audit log, and evidence from it."""

from datetime import datetime
from typing import Any

from recibo_contracts.errors import FrozenModel


class AuditLog(FrozenModel):
    enabled: bool
    """Whether a ledger has signed a tree head."""
    size: int = 0
    """The number of entries that `tree_head` covers."""
    signed_at: datetime | None = None
    public_key: str | None = None
    """The key that signed `tree_head`. It is null unless the API trusts that key and the signature is valid."""
    tree_head: dict[str, Any] | None = None
    queued_count: int = 0
    """The number of entries that no tree head covers yet."""
    oldest_queued_seconds: float = 0


class Evidence(FrozenModel):
    """One entry, with everything except the public key that its verification needs."""

    index: int
    entry: str
    """The JSON text whose hash is the leaf."""
    payloads: dict[str, str] = {}  # noqa: RUF012
    """The JSON text behind each of the entry's digests, if it is still stored."""
    salt: str | None = None
    """Null after erasure or retention."""
    proof: tuple[str, ...]
    """The inclusion proof of RFC 9162, in base64."""
    tree_head: dict[str, Any]

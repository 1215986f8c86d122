"""Parses the log's two kinds of JSON document, entries and tree heads, and checks who signed them."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StringConstraints, ValidationError
from pydantic_core import from_json

from recibo_contracts.errors import FrozenModel
from recibo_platform.audit.actions import DATABASE_SUBJECT
from recibo_platform.encryption.audit_keys import has_valid_signature


def _check_time(text: str) -> str:
    datetime.fromisoformat(text)
    return text


Time = Annotated[str, StringConstraints(pattern=r"^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$"), AfterValidator(_check_time)]


class Entry(FrozenModel):
    type: Literal["effect", "question", "action"]
    name: str
    subject: str
    at: Time
    digests: dict[str, str] = {}  # noqa: RUF012
    state: str | None = None
    logged_at: Time | None = None
    by: str | None = None
    via: str | None = None
    detail: dict[str, Any] = {}  # noqa: RUF012
    public_key: str | None = None


class TreeHead(FrozenModel):
    type: Literal["tree_head"]
    size: Annotated[int, Field(ge=0)]
    root: str
    at: Time
    started_at: Time
    """When the first head was signed. Earlier actions have no signature."""
    keys: dict[str, int | None]
    """Each public key that a ledger has trusted. A retired key has the tree's size at its retirement."""
    public_key: str

    def list_keys_at(self, index: int | None) -> list[str]:
        """Return the keys that may sign the entry `index`, or for None, a queued entry."""
        position = self.size if index is None else index
        return [key for key, retired_size in self.keys.items() if retired_size is None or position < retired_size]

    def allows_unsigned(self, entry: Entry) -> bool:
        return entry.public_key is None and (entry.at < self.started_at or entry.subject == DATABASE_SUBJECT)


def parse_entry(text: str) -> Entry | None:
    """Return None if `text` is not an entry."""
    try:
        return Entry.model_validate_json(text)
    except ValidationError:
        return None


def is_signed_by(text: str, public_keys: Collection[str]) -> bool:
    """Return whether the document `text`, which must be a JSON object, was signed with one of `public_keys`."""
    document = from_json(text)
    return document.get("public_key") in public_keys and has_valid_signature(document)


def parse_trusted_head(text: str, public_keys: Collection[str]) -> TreeHead | None:
    """Return None unless `text` is a tree head that was signed with one of `public_keys`."""
    try:
        head = TreeHead.model_validate_json(text)
    except ValidationError:
        return None
    return head if is_signed_by(text, public_keys) else None

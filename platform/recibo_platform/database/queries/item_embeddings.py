"""The embeddings of the Store's items."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


class ItemToEmbedRow(NamedTuple):
    prefix: str
    key: str
    value: str
    updated_at: datetime
    fields: list[str] | None
    """The item's own `index` argument. It is empty for `index=False`, and None for the index's default fields."""


@query
def load_items_to_embed(*, prefixes: list[str], keys: list[str]) -> list[ItemToEmbedRow]:
    """Return the items that exist among the pairs of `prefixes` and `keys`."""


@query
def save_embeddings(*, index_id: str, embeddings: str) -> None:
    """Insert or replace the rows in the JSON array `embeddings`."""


class EncryptedEmbeddingRow(NamedTuple):
    item_index: int
    embedding: bytes


@query
def load_encrypted_embeddings(
    *, prefixes: list[str], keys: list[str], updated_ats: list[datetime], index_id: str
) -> list[EncryptedEmbeddingRow]:
    """Return the decrypted embeddings of these versions of items. `item_index` is an index into the parameters."""


@query
def delete_plaintext_embeddings() -> None:
    """Delete the embeddings that were stored without encryption. A search computes them again."""

"""Writes to LangGraph's Store. `store_reader` does the reads."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import Any, NamedTuple

from recibo_platform.database.query import query


class SearchResultRow(NamedTuple):
    """A row of a search. Its SQL embeds the filter's operands, so it is composed and not prepared."""

    prefix: str
    key: str
    value: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    ttl_minutes: int | None
    score: float | None


class WrittenItemRow(NamedTuple):
    is_token_valid: bool


@query
def write_item(
    *,
    execution_id: str | None,
    token: str | None,
    prefix: str,
    key: str,
    value: str | None,
    ttl_minutes: float | None,
    writer_prefix: str | None,
    writer_labels: str | None,
    index_fields: list[str] | None,
) -> list[WrittenItemRow]:
    """Write an item, or delete it if `value` is None. Returns no row if the fencing token is stale.

    `execution_id` is None for a write through the API, which needs no token. Erasure finds such an item by
    `writer_labels`, and by `writer_prefix`, which is the prefix of its tenant's conversation ids.
    """


class DeletedItemRow(NamedTuple):
    is_deleted: bool


@query
def delete_expired_items(*, limit: int) -> list[DeletedItemRow]:
    """Delete up to `limit` expired items."""


@query
def erase_items(*, labels: str, conversation_prefix: str) -> None:
    """Delete the items that were written under `labels` by executions that retention has removed."""

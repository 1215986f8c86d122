"""Retention and erasure."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import AdvisoryLockRow, ExecutionIdRow
from recibo_platform.database.query import query


class OldExecutionRow(NamedTuple):
    id: str
    conversation_id: str
    is_latest_turn: bool


@query
def list_old_executions(*, after: str, before: str, limit: int) -> list[OldExecutionRow]:
    """Return the executions with ids between `after` and `before`."""


class LabelledExecutionRow(NamedTuple):
    id: str
    conversation_id: str
    has_all_labels: bool


@query
def list_labelled_executions(
    *, labels: str, label: str, after: str, scope: str | None, limit: int
) -> list[LabelledExecutionRow]:
    """Return the executions after the id `after` that have `label`."""


class DerivedConversationRow(NamedTuple):
    source_conversation_id: str
    conversation_id: str


@query
def list_derived_conversations(*, labels: str, conversation_ids: list[str]) -> list[DerivedConversationRow]:
    """Return the forks and children of these conversations that a search by `labels` does not find."""


@query
def lock_conversations(*, conversation_ids: list[str]) -> list[AdvisoryLockRow]:
    """Lock conversations until the end of the transaction, in an order that prevents deadlocks."""


@query
def lock_executions_for_removal(*, conversation_ids: list[str]) -> list[ExecutionIdRow]:
    """Lock every execution of these conversations."""


class RemovalCandidateRow(NamedTuple):
    id: str
    conversation_id: str
    has_ended: bool
    age: float | None
    is_unsettled: bool
    has_undelivered_events: bool
    parent: str | None
    parent_labels: str | None
    is_awaited: bool | None
    origin: str | None
    has_recent_fork: bool | None


@query
def list_removal_candidates(*, retention_seconds: float, conversation_ids: list[str]) -> list[RemovalCandidateRow]:
    """Return each execution of these conversations, with the conditions that can prevent its removal."""


@query
def delete_conversations(*, execution_ids: list[str], retention_seconds: float, conversation_ids: list[str]) -> None:
    """Delete conversations and all their data. A `retention_seconds` of 0 means erasure."""


@query
def register_subgraph_threads(*, execution_ids: list[str], thread_ids: list[str]) -> None:
    """Record that each execution is about to store checkpoints in the thread at the same index."""


@query
def register_cache_entry(*, key: str, ttl_seconds: float, execution_id: str) -> list[ExecutionIdRow]:
    """Record an entry of the gateway's cache. Return no row if its execution is removed, or is being removed."""


class CacheKeyRow(NamedTuple):
    key: str


@query
def list_evicted_cache_keys(*, limit: int) -> list[CacheKeyRow]:
    """Return the keys of the cache entries whose executions were removed."""


@query
def delete_cache_entries(*, deleted_keys: list[str], limit: int) -> list[CacheKeyRow]:
    """Delete the records of expired entries, and of evicted ones with `deleted_keys`."""

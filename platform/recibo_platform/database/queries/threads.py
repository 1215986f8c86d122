"""The threads of the Agent Server API."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


class ThreadRow(NamedTuple):
    conversation_id: str
    metadata: str | None
    """None if the thread has no row in `threads`."""
    requested_by: str | None
    """None, like the two times, if the thread doesn't exist."""
    requested_via: str | None
    flow: str | None
    """None until the first run."""
    created_at: datetime | None
    updated_at: datetime | None
    is_deleted: bool
    is_stateless: bool
    has_executions: bool
    """Single calls count too."""


@query
def get_thread(*, thread_id: str) -> list[ThreadRow]:
    """Return one row, which describes the thread `thread_id`, or else the conversation with that id."""


class InsertedThreadRow(NamedTuple):
    created_at: datetime


@query
def insert_thread(
    *, conversation_id: str, thread_id: str, tenant: str | None, created_by: str, created_via: str | None, metadata: str
) -> list[InsertedThreadRow]:
    """Insert a thread, or return no row if one of its two ids is in use."""


class UpdatedThreadRow(NamedTuple):
    metadata: str
    updated_at: datetime


@query
def update_thread(
    *,
    conversation_id: str,
    metadata: str,
    is_deleted: bool,
    tenant: str | None,
    created_by: str,
    created_via: str | None,
    created_at: datetime,
    initial_metadata: str,
) -> list[UpdatedThreadRow]:
    """Merge `metadata` into a thread's, or mark it as deleted. The other parameters are for a thread with no row."""


@query
def delete_empty_thread(*, conversation_id: str) -> None:
    """Delete a thread's row if it has no execution, because retention would never find it."""


class CurrentTurnRow(NamedTuple):
    conversation_id: str
    execution_id: str
    thread_status: str


@query
def list_current_turns(*, conversation_ids: list[str]) -> list[CurrentTurnRow]:
    """Return the first unfinished turn, or else the latest turn, of each conversation that has one."""


class SettingsRow(NamedTuple):
    settings: str


@query
def enable_custom_plans() -> list[SettingsRow]:
    """Plan the transaction's statements for their parameters, and allow the bitmap scans that a GIN index needs."""


class StatusCandidatesRow(NamedTuple):
    conversation_ids: list[str]
    """As a parameter of the search, unlike a subquery, the array gives the planner its size and is searched by hash."""


@query
def list_status_candidates(*, status: str) -> list[StatusCandidatesRow]:
    """Return the conversations that may have the thread status `status`, or for `idle` those that may not."""


class MatchedThreadRow(NamedTuple):
    conversation_id: str
    thread_id: str
    metadata: str | None
    flow: str | None
    """Set instead of `metadata` for a conversation with no row in `threads`."""
    created_at: datetime
    updated_at: datetime
    match_count: int | None
    """The number of all matches, if `sort_by` is None. The other fields are then undefined."""


@query
def search_threads(
    *,
    tenant: str | None,
    ids: list[str] | None,
    metadata: str,
    access_filter: str,
    status: str | None,
    status_candidates: list[str] | None,
    scope: str | None,
    requester: str | None,
    flows: list[str],
    labels: list[str] | None,
    sort_by: str | None,
    is_descending: bool,
    offset: int,
    limit: int,
    row_limit: int | None,
) -> list[MatchedThreadRow]:
    """Return a page of threads. It needs `enable_custom_plans`. `row_limit` is `offset + limit`, or None for a count.

    `flows` are those whose conversations match the metadata filters if they have no row in `threads`. `requester` and
    `labels` only select an index: they must include everything in `scope`.
    """


@query
def erase_unused_objects(*, labels: str, tenant: str | None) -> None:
    """Delete the crons, the private assistants and the threads with no execution that have `labels` and no hold."""

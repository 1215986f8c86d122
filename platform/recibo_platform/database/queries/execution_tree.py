"""Reads across an execution's ancestors and descendants, for streams and the A2A and MCP endpoints."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.queries.common_rows import ExecutionIdRow
from recibo_platform.database.query import query


class AncestorRow(NamedTuple):
    id: str
    flow: str


@query
def list_ancestors(*, id: str) -> list[AncestorRow]:
    """Return an execution and its ancestors, root first."""


@query
def list_descendants_with_questions(*, id: str, limit: int) -> list[ExecutionIdRow]:
    """Return the descendants that an execution waits for and that have an open question."""


class EventCountRow(NamedTuple):
    events: int


@query
def get_event_count(*, id: str) -> list[EventCountRow]:
    """Return the number of an execution's latest event."""


class QuestionEventRow(NamedTuple):
    number: int
    type: str
    call_id: str
    detail: str | None


@query
def list_question_events(*, id: str) -> list[QuestionEventRow]:
    """Return the question events of an execution and its descendants, in order."""


class RevisionRow(NamedTuple):
    list_index: int
    revision: str
    has_ended: bool


@query
def list_changed_timelines(*, ids: str, revisions: str) -> list[RevisionRow]:
    """Return the executions whose events or completeness differ from `revisions`. Both lists are comma-separated."""


@query
def list_changed_trees(*, ids: str, revisions: str) -> list[RevisionRow]:
    """Like `list_changed_timelines`, for an execution's status, its events and those of its awaited descendants."""


class TaskRow(NamedTuple):
    id: str | None
    changed_at: datetime | None
    total_count: int


@query
def list_tasks(
    *,
    flow: str,
    scope: str | None,
    conversation_id: str | None,
    state: str | None,
    changed_since: datetime | None,
    cursor_time: datetime | None,
    cursor_id: str | None,
    limit: int,
) -> list[TaskRow]:
    """Return a page of a flow's executions, by the time of their end or else their creation, latest first.

    `state` is a stored status, or `blocked` for an execution that waits for its own or a descendant's question. An
    empty page is one row with no `id`.
    """

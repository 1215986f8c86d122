"""Detects that the database has lost writes, and so may lack effects that were applied."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class RestoreRow(NamedTuple):
    is_restored: bool
    execution_count: int


@query
def detect_restore(*, forced: bool) -> list[RestoreRow]:
    """Record a new incarnation of the database. If it is a restored copy, mark the uncompleted executions."""


class ServerRow(NamedTuple):
    database_id: str
    started_at: float


@query
def get_current_server() -> list[ServerRow]:
    """Return the id that the database shares with its copies, and the start time of the server."""


class VerificationRow(NamedTuple):
    is_restored: bool


@query
def verify_high_water_marks(
    *,
    database_id: str,
    server_started_at: float,
    mark_servers: list[float],
    mark_times: list[float],
    has_all_marks: bool,
) -> list[VerificationRow]:
    """Invalidate the incarnation if the database lacks a mark. If `has_all_marks`, record the server as verified.

    Return a row only if the incarnation was updated. Do nothing on another database or after a restart of the server.
    """


class HighWaterMarkRow(NamedTuple):
    server_started_at: float
    written_at: float


@query
def advance_high_water_mark(*, database_id: str, server_started_at: float) -> list[HighWaterMarkRow]:
    """Commit a new mark and return it. Do nothing on another database or after a restart of the server."""


class ClearedRestoreRow(NamedTuple):
    execution_id: str
    restored_at: float
    call_id: str | None


@query
def clear_latest_restore() -> list[ClearedRestoreRow]:
    """Remove the latest restore's mark from executions, and return them with their open calls."""

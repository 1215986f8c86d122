"""Cron schedules."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


@query
def remove_undeclared_schedules(*, names: list[str]) -> None:
    """Mark the schedules that are not in `names` as removed."""


@query
def register_schedule(*, name: str, schedule: str, next_at: float | None) -> None:
    """Create or update a schedule."""


class CurrentTimeRow(NamedTuple):
    now: float


@query
def get_current_time() -> list[CurrentTimeRow]:
    """Return the database's time, in Unix seconds."""


class ScheduleRow(NamedTuple):
    name: str
    schedule: str
    paused: bool
    next_at: datetime | None
    last_execution: str | None
    skipped_count: int
    last_skipped_at: datetime | None
    now: float


@query
def list_schedules() -> list[ScheduleRow]:
    """Return the schedules of the active release."""


class DueScheduleRow(NamedTuple):
    schedule: str
    due_at: float
    now: float
    last_execution: str | None
    running_execution: str | None
    is_before_restore: bool | None


@query
def lock_due_schedule(*, name: str) -> list[DueScheduleRow]:
    """Lock a schedule if it is due and no other transaction has locked it."""


@query
def advance_schedule(*, next_at: float | None, execution_id: str, skipped_count: int, name: str) -> None:
    """Record a firing, and set the time of the next one."""


@query
def set_schedule_paused(*, paused: bool, next_at: float | None, name: str) -> None:
    """Pause or resume a schedule. A schedule that was paused next fires at `next_at`."""

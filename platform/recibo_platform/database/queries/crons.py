"""The crons of the Agent Server API."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


@query
def insert_cron(
    *,
    cron_id: str,
    tenant: str,
    assistant_id: str,
    graph_id: str,
    thread_id: str | None,
    conversation_id: str | None,
    schedule: str,
    timezone: str | None,
    end_time: datetime | None,
    is_enabled: bool,
    metadata: str,
    payload: bytes,
    identity: bytes,
    created_by: str,
    next_at: float | None,
) -> None:
    """Store a cron."""


class CronRow(NamedTuple):
    cron_id: str
    assistant_id: str
    graph_id: str
    thread_id: str | None
    schedule: str
    timezone: str | None
    end_time: datetime | None
    is_enabled: bool
    metadata: str
    payload: bytes
    created_by: str
    created_at: datetime
    updated_at: datetime
    next_at: datetime | None
    total_count: int
    """The number of crons that match the statement, on all pages."""


@query
def get_cron(*, cron_id: str, tenant: str) -> list[CronRow]:
    """Return a cron of `tenant`."""


class CronIdRow(NamedTuple):
    cron_id: str


@query
def update_cron(
    *,
    schedule: str,
    timezone: str | None,
    end_time: datetime | None,
    is_enabled: bool,
    metadata: str,
    payload: bytes,
    identity: bytes | None,
    created_by: str,
    next_at: float | None,
    cron_id: str,
    expected_updated_at: datetime,
) -> list[CronIdRow]:
    """Update a cron, unless it has changed since it was read. A null `identity` keeps the stored one."""


@query
def delete_cron(*, cron_id: str) -> None:
    """Delete a cron."""


@query
def search_crons(
    *,
    sort_by: str,
    tenant: str,
    readable_flows: list[str],
    requester: str,
    unrestricted_flows: list[str],
    filters: list[str],
    assistant_id: str | None,
    thread_id: str | None,
    created_by: str | None,
    is_enabled: bool | None,
    is_ascending: bool,
    limit: int,
    offset: int,
) -> list[CronRow]:
    """Return a page of crons. In a list of flows, `*` stands for every flow."""


@query
def list_due_crons(*, limit: int) -> list[CronIdRow]:
    """Return the crons that are due and not claimed, the earliest first."""


class DueCronRow(NamedTuple):
    thread_id: str | None
    conversation_id: str | None
    schedule: str
    timezone: str | None
    end_time: datetime | None
    metadata: str
    payload: bytes
    identity: bytes
    due_at: datetime
    now: float
    is_before_restore: bool | None


@query
def claim_due_cron(*, claim_seconds: float, cron_id: str) -> list[DueCronRow]:
    """Claim a cron's firing for `claim_seconds`, if it is due and has no other claim."""


@query
def advance_cron(*, due_at: datetime, next_at: float | None, cron_id: str) -> None:
    """End the claim on the firing at `due_at`, and set the time of the next one."""

"""The leases of orchestrators and workers."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class RenewedLeaseRow(NamedTuple):
    now: float


@query
def renew_lease(*, id: str, serves: list[str], lease_seconds: float, start_token: str | None) -> list[RenewedLeaseRow]:
    """Create or extend the lease of a process. An orchestrator accepts eager starts if it passes `start_token`."""


@query
def save_worker_health(*, id: str, overdue_count: int, is_stalled: bool) -> None:
    """Store the health that the worker with the lease `id` has reported."""


class ReleasedExecutionRow(NamedTuple):
    execution_id: str


@query
def release_expired_executions() -> list[ReleasedExecutionRow]:
    """Make the executions of orchestrators with an expired lease runnable, and revoke their fencing tokens."""

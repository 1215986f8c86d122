"""The admission queue in front of each capability's JetStream queue."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


@query
def rank_waiting_calls(*, name: str, limit: int) -> None:
    """Assign a rank to up to `limit` calls that await admission."""


@query
def create_throttle(*, name: str) -> None:
    """Create the token bucket of a capability, unless it exists."""


class AdmissionRow(NamedTuple):
    call_ids: list[str]
    receipts: list[str]
    now: float
    has_throttle: bool
    has_more: bool


@query
def admit_calls(
    *,
    burst: float | None,
    rate: float | None,
    name: str,
    max_concurrency: int | None,
    slots_per_worker: int,
    locked_ids: list[str],
) -> list[AdmissionRow]:
    """Move as many calls to the outbox as the queue window, the rate and `max_concurrency` allow."""

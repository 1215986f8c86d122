"""Consecutive failure counts, by capability."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class BreakerStateRow(NamedTuple):
    name: str
    failures: int
    failed_at: float


@query
def list_breaker_states(*, names: list[str]) -> list[BreakerStateRow]:
    """Return the consecutive failure count of each capability in `names` that has one."""


@query
def record_failure_counts(*, counts: str) -> None:
    """Add each JSON item's `failures` to its capability's count, which `closes` first resets."""

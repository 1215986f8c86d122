"""Locks related executions, and finds the rows that another transaction has locked."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import AdvisoryLockRow
from recibo_platform.database.query import query


@query
def lock_lineage(*, root_id: str) -> list[AdvisoryLockRow]:
    """Lock the executions that descend from `root_id` as children or forks, until the end of the transaction."""


class LockedIdRow(NamedTuple):
    id: str


@query
def list_locked_ids(*, ids: list[str]) -> list[LockedIdRow]:
    """Return the executions and calls among `ids` that can't be updated now. Any other id is ignored."""

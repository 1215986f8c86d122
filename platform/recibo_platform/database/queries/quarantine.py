"""Calls whose receipt can't be parsed."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_platform.database.query import query


@query
def quarantine_call(*, id: str, receipt: str, cause: str, message: str) -> list[CallIdRow]:
    """Quarantine the call `id` if it still has `receipt` and is not locked. Return it unless it was quarantined."""


class QuarantinedCallRow(NamedTuple):
    id: str
    receipt: str


@query
def list_quarantined_calls(*, after: str, limit: int) -> list[QuarantinedCallRow]:
    """Return up to `limit` quarantined calls whose id follows `after`."""


@query
def release_quarantined_call(*, id: str) -> list[CallIdRow]:
    """Restore the call's due time, queue entry and alert. Return the call unless it is locked or not quarantined."""

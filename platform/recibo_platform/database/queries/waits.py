"""The calls that executions wait for."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_contracts.http.waits import WaitCause
from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_platform.database.query import query


class WaitRow(NamedTuple):
    execution_id: str
    name: str
    reason: WaitCause
    since: datetime
    until: datetime | None


@query
def list_waits(*, execution_ids: list[str]) -> list[WaitRow]:
    """Return the executions' waiting calls, grouped by execution, name and reason."""


@query
def list_waiting_call_ids(*, name: str, before: str, limit: int) -> list[CallIdRow]:
    """Return the calls that wait for an attempt by the capability `name`, in descending order of id."""

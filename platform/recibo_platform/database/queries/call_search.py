"""Searches the calls of all executions, and maintains the index of their keys and voters."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_contracts.calls.models import CallKind, CallState
from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_platform.database.query import query


class CallSummaryRow(NamedTuple):
    id: str
    receipt: str
    name: str
    state: CallState
    opened_at: datetime
    settled_at: datetime | None
    flow: str
    tenant: str | None
    requested_by: str
    labels: str
    input: bytes
    output: bytes | None
    fills_page: bool


class QueuedReceiptRow(NamedTuple):
    call_id: str
    queue_ids: list[int]
    receipt: str | None


@query
def list_latest_call_ids(*, before: str, limit: int) -> list[CallIdRow]:
    """Return the ids of the calls of the newest executions."""


class ScannedCallRow(NamedTuple):
    id: str
    is_scan_end: bool


@query
def list_latest_call_ids_by_kind(*, kind: CallKind, before: str, scan_limit: int, limit: int) -> list[ScannedCallRow]:
    """Scan up to `scan_limit` calls. Return those that may be of `kind`, and the one that reaches `scan_limit`."""


@query
def list_call_ids_by_state(
    *, states: list[str], name: str | None, since: float, until: float, before: str, limit: int
) -> list[CallIdRow]:
    """Return the calls in one of `states` that were opened in the time range, and have the name `name` if it is set."""


@query
def list_call_ids_by_execution(*, execution_ids: list[str], before: str, limit: int) -> list[CallIdRow]:
    """Return the calls of the executions `execution_ids`."""


@query
def list_call_ids_by_term(*, term: str, before: str, limit: int) -> list[CallIdRow]:
    """Return the calls that had `term` when they were indexed."""


@query
def list_call_summaries(
    *,
    ids: str,
    states: list[str],
    name: str | None,
    kind: str | None,
    since: float,
    until: float,
    labels: str,
    tenant: str | None,
    scope: str | None,
    limit: int,
    page_bytes: int,
) -> list[CallSummaryRow]:
    """Return those of the comma-separated `ids` that match the filters and are in `scope`."""


@query
def list_queued_receipts(*, after: str, limit: int) -> list[QueuedReceiptRow]:
    """Return the calls whose terms may have changed, in ascending order of id."""


@query
def save_call_terms(*, queue_rows: str, terms: str) -> None:
    """Remove `queue_rows` from the queue, and insert the `terms` of their calls."""


@query
def delete_queued_terms(*, execution_ids: list[str]) -> None:
    """Remove the executions' calls from the queue. This waits for a concurrent `save_call_terms` of those calls."""


@query
def delete_call_terms(*, execution_ids: list[str]) -> None:
    """Delete the terms of the executions' calls. Run `delete_queued_terms` first."""

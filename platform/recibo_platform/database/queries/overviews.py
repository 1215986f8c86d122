"""Summaries of an execution, a question and a capability."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from recibo_contracts.calls.models import CallKind, CallState
from recibo_contracts.events import EventType
from recibo_platform.database.query import query


class CallGroupRow(NamedTuple):
    node: str | None
    kind: CallKind
    name: str
    state: CallState
    call_count: int
    first_ids: list[str]
    tokens: int
    usd: Decimal


@query
def list_call_groups(*, id: str) -> list[CallGroupRow]:
    """Summarize an execution's calls by node, kind, name and state."""


class EventRow(NamedTuple):
    number: int
    at: datetime
    type: EventType
    call_id: str | None
    detail: str | None


@query
def list_latest_events(
    *, id: str, after: int, before: int, types: list[str] | None, call_id: str | None, limit: int
) -> list[EventRow]:
    """Return an execution's events between the numbers `after` and `before`, newest first."""


class CallOriginRow(NamedTuple):
    number: int
    requested: bytes | None
    evidence: bytes | None
    labels: str


@query
def get_call_origin(*, id: str) -> list[CallOriginRow]:
    """Return the number of the event that opened a call, and the call's input before any edit."""


class CapabilitySchemasRow(NamedTuple):
    input: str
    output: str


@query
def get_capability_schemas(*, name: str) -> list[CapabilitySchemasRow]:
    """Return the input and output schemas of a capability."""


@query
def add_history_samples(*, samples: str) -> None:
    """Merge the JSON batch `samples` into the current minute's history."""


@query
def delete_old_history(*, minutes: int) -> None:
    """Delete the history older than `minutes`, including that of capabilities that are no longer declared."""


class HistoryRow(NamedTuple):
    at: datetime
    measure: str | None
    value: float | None


@query
def list_history(*, periods: int, minutes: int, name: str) -> list[HistoryRow]:
    """Return a capability's measures for the last `periods` periods of `minutes` each."""


class FlowBacklogRow(NamedTuple):
    flow: str
    backlog: int


@query
def count_backlog_by_flow(*, sample_interval: int) -> list[FlowBacklogRow]:
    """Estimate each flow's part of `count_backlog` from one entry in `sample_interval`. An interval of 1 is exact."""

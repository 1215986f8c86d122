"""Signals, and the calls that wait for them."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import CallIdRow, ExecutionIdRow
from recibo_platform.database.query import query


@query
def list_waits_without_signal(*, ids: list[str]) -> list[CallIdRow]:
    """Return the calls in `ids` for which no signal is available."""


class SignalRow(NamedTuple):
    payload: bytes
    format: int | None


@query
def take_signal(*, call_id: str, execution_id: str, name: str) -> list[SignalRow]:
    """Assign to a call the signal that it took before, or else the oldest unassigned one."""


@query
def discard_signal(*, execution_id: str, name: str, call_id: str) -> None:
    """Make the signal that a call rejected unavailable to every call, including that call after a retry."""


@query
def release_signal(*, call_id: str, name: str) -> None:
    """Make the signal that a withdrawn call took available again, and make the other waits for its name due."""


class SchemaDigestRow(NamedTuple):
    digest: str | None


@query
def list_awaited_schemas(*, id: str, name: str) -> list[SchemaDigestRow]:
    """Return the schema digests of an execution's open waits for the signal `name`."""


@query
def find_signal_by_key(*, id: str, name: str, key: str | None) -> list[SignalRow]:
    """Return the signal that was stored under the idempotency key `key`."""


@query
def insert_signal(*, id: str, name: str, key: str | None, payload: bytes) -> None:
    """Store a signal, and make the waits for its name due."""


@query
def list_signal_recipients(
    *,
    label: str,
    labels: str,
    flow: str | None,
    scope: str | None,
    name: str,
    key: str | None,
    legacy_key: str | None,
    limit: int,
) -> list[ExecutionIdRow]:
    """Return the labelled executions that are unfinished or have received the signal under one of the two keys."""

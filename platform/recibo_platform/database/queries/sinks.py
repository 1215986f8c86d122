"""Event sinks and their outbox."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


@query
def register_sink(*, name: str, types: list[str], replace: bool) -> None:
    """Create a sink. An existing sink's event types change only if `replace` is true."""


@query
def delete_undeclared_sinks(*, names: list[str]) -> None:
    """Mark the sinks in `names` as declared, and delete those that no workspace has declared for a day."""


class DeliveryRow(NamedTuple):
    execution_id: str
    number: int
    failures: int
    at: datetime
    type: str
    call_id: str | None
    detail: str | None
    conversation_id: str
    flow: str
    labels: str


@query
def lease_deliveries(
    *, sink: str, limit: int, execution_id: str | None, number: int | None, lease_seconds: float
) -> list[DeliveryRow]:
    """Lease the first due event of up to `limit` executions, and the event `number` of `execution_id`."""


class NextDeliveryRow(NamedTuple):
    next_number: int | None


@query
def complete_delivery(*, execution_id: str, sink: str, number: int) -> list[NextDeliveryRow]:
    """Delete a delivered event from the outbox, and return the number of the execution's next event."""


@query
def postpone_deliveries(*, delay_seconds: float, number: int, error: str, execution_id: str, sink: str) -> None:
    """Record a failed delivery, and postpone all of the execution's deliveries to that sink."""


class SinkStatusRow(NamedTuple):
    name: str
    waiting: int
    error: str | None


@query
def list_sink_statuses() -> list[SinkStatusRow]:
    """Return the number of undelivered events of each sink, and one of its delivery errors."""

"""Delivers one sink's events from the outbox: at least once, and in order within each execution."""

import asyncio
import contextlib
import math

from pydantic_core import from_json

from recibo_contracts import tenants
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.errors import Unavailable
from recibo_orchestrator.sinks.routing import build_console_url, load_event_roles
from recibo_orchestrator.sinks.sender import SinkSender
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask, spawn_task

MAX_CONCURRENT_DELIVERIES = 32
MAX_CONSECUTIVE_EVENTS = 100
"""How many events of one execution a task delivers before it releases its concurrency slot to other executions."""
MAX_BACKOFF_SECONDS = 300
_POLL_INTERVAL_SECONDS = 0.25
_LEASE_MARGIN_SECONDS = 2
_FAILURE_COOLDOWN_SECONDS = 0.5


class SinkDispatcher:
    """Leases the due deliveries of `sink` and passes each to `sender`."""

    def __init__(self, database: Database, sink: str, sender: SinkSender, public_url: str | None) -> None:
        self.polling_loop = PeriodicTask("sink", self._start_due_deliveries, _POLL_INTERVAL_SECONDS)
        self._database = database
        self._sink = sink
        self._sender = sender
        self._public_url = public_url
        self._active_task_count = 0

    async def _start_due_deliveries(self) -> None:
        free_slots = MAX_CONCURRENT_DELIVERIES - self._active_task_count
        if free_slots <= 0 or self._sender.pause_seconds:
            return
        for row in await self._lease_deliveries(free_slots):
            self._active_task_count += 1
            spawn_task(self._deliver_execution_events(row))

    async def _lease_deliveries(
        self, limit: int, execution_id: str | None = None, number: int | None = None
    ) -> list[queries.sinks.DeliveryRow]:
        """Lease up to `limit` due deliveries, and also event `number` of `execution_id` if those are set."""
        return await queries.sinks.lease_deliveries(
            self._database,
            sink=self._sink,
            limit=limit,
            execution_id=execution_id,
            number=number,
            lease_seconds=self._sender.timeout_seconds + _LEASE_MARGIN_SECONDS,
        )

    async def _deliver_execution_events(self, row: queries.sinks.DeliveryRow) -> None:
        """Deliver `row` and the following events of the same execution.

        Each following event is leased by its key, because the polling query would scan all of the execution's
        later events to find it.
        """
        remaining_count = MAX_CONSECUTIVE_EVENTS
        try:
            with contextlib.suppress(Unavailable):  # The lease expires, and the event is then delivered again.
                while (next_number := await self._deliver_event(row)) and (remaining_count := remaining_count - 1):
                    if not (leased_rows := await self._lease_deliveries(0, row.execution_id, next_number)):
                        return
                    (row,) = leased_rows
        finally:
            self._active_task_count -= 1
            self.polling_loop.trigger()

    async def _deliver_event(self, row: queries.sinks.DeliveryRow) -> int | None:
        """Send the event and record the outcome. On success, return the execution's next event number, if any."""
        if (error_message := await self._send_event(row)) is None:
            completed_rows = await queries.sinks.complete_delivery(
                self._database, sink=self._sink, execution_id=row.execution_id, number=row.number
            )
            return completed_rows[0].next_number if completed_rows else None
        log.warning("event not delivered", sink=self._sink, execution_id=row.execution_id, reason=error_message)
        delay = compute_backoff_delay(row.failures, initial_seconds=1, max_seconds=MAX_BACKOFF_SECONDS, jitter=0.25)
        # The stored delay applies the pause to this execution's events on the other orchestrators too.
        pause_seconds = self._sender.pause_seconds
        await queries.sinks.postpone_deliveries(
            self._database,
            sink=self._sink,
            execution_id=row.execution_id,
            number=row.number,
            delay_seconds=max(delay, pause_seconds) if math.isfinite(pause_seconds) else delay,
            error=error_message,
        )
        # The task occupies its concurrency slot during the cooldown, which limits the request rate to a failing sink.
        await asyncio.sleep(_FAILURE_COOLDOWN_SECONDS)
        return None

    async def _send_event(self, row: queries.sinks.DeliveryRow) -> str | None:
        """Pass the event to the transport. Return an error message, or None on success."""
        fields = row._asdict() | {"detail": from_json(row.detail or "{}"), "labels": from_json(row.labels)}
        fields["id"] = f"{row.execution_id}-{row.number}"
        fields["tenant"], fields["conversation_id"] = tenants.split_conversation_id(fields["conversation_id"])
        fields["roles"] = await load_event_roles(self._database, row)
        fields["url"] = build_console_url(self._public_url, row)
        return await self._sender.send_event(fields)

"""Delivers the rows of one outbox.

A row is marked as delivered only after Recibo has committed its request. A crash between the two commits repeats the
request, and the row's idempotency key makes the repeat a no-op. The lease therefore only avoids duplicate work.
"""

import asyncio
import os
import re

from prometheus_client import Gauge

from recibo_api.outbox.row_sender import ApiResponse, AppFactory, RowSender
from recibo_api.outbox.table import PRUNE_BATCH_SIZE, ClaimedRow, OutboxTable, Outcome
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.config.outboxes import OutboxEntry
from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.database.connection import parse_connection_url
from recibo_platform.database.query import Session
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask

MAX_ROWS_IN_FLIGHT = 128
MAX_NOT_FOUND_RETRIES = 6
"""A 404 is retried for about a minute. A new flow may be rolling out, or a concurrent start may not have committed."""
_REJECTION_STATUSES = (400, 403, 404, 409, 413, 422)
_MAX_RETRY_SECONDS = 30
_BATCH_WAIT_SECONDS = 0.05
_MAINTENANCE_INTERVAL_SECONDS = 10

_SQLALCHEMY_SCHEME = re.compile(r"^postgresql\+\w+://")
_ROWS = Gauge("recibo_outbox_rows", "The rows of an application's outbox, by state.", ["outbox", "state"])
_OLDEST_PENDING = Gauge("recibo_outbox_oldest_pending_seconds", "The age of the oldest pending row.", ["outbox"])
_IS_UP = Gauge("recibo_outbox_up", "Whether the relay can read the outbox table.", ["outbox"])


class OutboxRelay:
    def __init__(
        self, name: str, entry: OutboxEntry, database: Session, create_app: AppFactory, lease_seconds: float
    ) -> None:
        """Raise `SetupError` if the variable `entry.url_env` has no valid URL."""
        if not (url := os.environ.get(entry.url_env)):
            raise SetupError(f"The outbox '{name}' takes its database's URL from {entry.url_env}, which is not set.")
        url = _SQLALCHEMY_SCHEME.sub("postgresql://", url)
        self._name = name
        self._entry = entry
        self._lease_seconds = lease_seconds
        self._table = OutboxTable(name, parse_connection_url(url, entry.url_env) | {"client_encoding": "utf8"})
        self._sender = RowSender(name, entry, self._table, database, create_app)
        self._deliveries: dict[int, asyncio.Task[Outcome]] = {}
        self._delivery_task = PeriodicTask(f"outbox {name}", self._relay_rows, entry.poll_interval)
        self._maintenance_task = PeriodicTask(f"outbox {name}", self._maintain_table, _MAINTENANCE_INTERVAL_SECONDS)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._delivery_task.run())
                tasks.create_task(self._maintenance_task.run())
        finally:
            for delivery in self._deliveries.values():
                delivery.cancel()
            await self._table.close()

    async def _relay_rows(self) -> None:
        """Save the finished deliveries and start new ones. A slow delivery continues during later steps."""
        if outcomes := [delivery.result() for delivery in self._deliveries.values() if delivery.done()]:
            await self._table.save_outcomes(outcomes)
            for outcome in outcomes:
                del self._deliveries[outcome.id]
        limit = MAX_ROWS_IN_FLIGHT - len(self._deliveries)
        for row in await self._table.claim_rows(limit, self._lease_seconds, list(self._deliveries)):
            self._deliveries[row.id] = asyncio.create_task(self._deliver_row(row))
        if self._deliveries:
            await asyncio.wait(self._deliveries.values(), timeout=_BATCH_WAIT_SECONDS)
            self._delivery_task.trigger()

    async def _deliver_row(self, row: ClaimedRow) -> Outcome:
        try:
            response = await self._sender.send_row(row)
        except Exception:
            log.exception("outbox row failed", outbox=self._name, row_id=row.id)
            response = ApiResponse(500, error="The API failed. Its log has the cause.")
        if response.error is None:
            return Outcome(row.id, "delivered", response.execution_id)
        # A character that the database's encoding lacks would fail the statement that saves every row's outcome.
        error = f"{response.status}: {response.error}".encode("ascii", "backslashreplace").decode()
        may_appear = response.status == 404 and row.failure_count < MAX_NOT_FOUND_RETRIES
        if response.status in _REJECTION_STATUSES and not may_appear:
            # The error is not logged, because it may quote the row's body.
            log.error("outbox row rejected", outbox=self._name, row_id=row.id, status=response.status)
            return Outcome(row.id, "rejected", error=error)
        retry_seconds = compute_backoff_delay(row.failure_count, initial_seconds=1, max_seconds=_MAX_RETRY_SECONDS)
        return Outcome(row.id, "pending", error=error, retry_seconds=retry_seconds)

    async def _maintain_table(self) -> None:
        try:
            counts = await self._table.count_rows()
            pruned_count = await self._table.prune_rows(self._entry.retention)
        except Unavailable:  # The delivery task logs the outage.
            _IS_UP.labels(self._name).set(0)
            return
        _IS_UP.labels(self._name).set(1)
        _ROWS.labels(self._name, "pending").set(counts.pending_count)
        _ROWS.labels(self._name, "rejected").set(counts.rejected_count)
        _OLDEST_PENDING.labels(self._name).set(counts.oldest_pending_seconds)
        if pruned_count == PRUNE_BATCH_SIZE:
            self._maintenance_task.trigger()

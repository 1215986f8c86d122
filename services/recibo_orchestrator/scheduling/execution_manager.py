"""Maintains an orchestrator's ownership of executions in the database: its lease, acquisitions and releases."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from recibo_contracts.errors import Unavailable
from recibo_contracts.ids import generate_token
from recibo_orchestrator.scheduling.runner_pool import RunnerPool
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.database.queries.orchestrator import AcquiredExecutionRow, OwnedExecutionRow
from recibo_platform.engine.executions.release import release_executions
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.periodic_task import PeriodicTask

POLL_INTERVAL_SECONDS = 1.0
LOST_START_SECONDS = 1.0
"""An eager start that is older than this and not in memory has lost its message. A late message would be declined."""


class ExternalExecutor(Protocol):
    """Runs some of the orchestrator's executions outside its process."""

    def try_submit(self, row: AcquiredExecutionRow) -> bool: ...
    def holds_execution(self, execution_id: str, token: str) -> bool: ...
    def retain_executions(self, owned_rows: Mapping[str, OwnedExecutionRow]) -> None: ...
    async def drain(self) -> None: ...


class ExecutionManager:
    def __init__(
        self,
        pool: RunnerPool,
        settings: Settings,
        database: Database,
        bus: MessageBus,
        external_executors: Sequence[ExternalExecutor] = (),
    ) -> None:
        self.acquisition_loop = PeriodicTask("acquire", self.acquire_executions, POLL_INTERVAL_SECONDS)
        self.is_stopping = False
        self._pool = pool
        self._settings = settings
        self._database = database
        self._bus = bus
        self._external_executors = external_executors
        self._polled_at = time.monotonic()
        self._acquisition_lock = asyncio.Lock()
        pool.on_capacity_available = self.acquisition_loop.trigger

    @property
    def is_responsive(self) -> bool:
        """Whether the event loop has polled recently. Any thread may read this."""
        return time.monotonic() - self._polled_at < 2 * POLL_INTERVAL_SECONDS

    async def renew_lease(self, database: Database, lease: float, start_token: str | None = None) -> None:
        """Renew the lease for `lease` seconds. With `start_token`, the API may assign executions to this process."""
        flows, sent_at = self._pool.flows, time.monotonic()
        serves = [*flows, *(f"+{fingerprint}" for fingerprint, flow in flows.items() if flow.is_current)]
        (row,) = await queries.leases.renew_lease(
            database, id=self._pool.orchestrator_id, serves=serves, lease_seconds=lease, start_token=start_token
        )
        self._pool.dispatcher.clock.add_sample(row.now, sent_at)

    async def acquire_executions(self) -> None:
        pool = self._pool
        # The lock ensures that the poll never finds an execution that is acquired but not yet in memory.
        async with self._acquisition_lock:
            if time.monotonic() - self._polled_at >= POLL_INTERVAL_SECONDS * 0.9:
                await self._reconcile_runners()
            graphs, limit = pool.limiter.get_acquisition_parameters()
            limit = min(self._settings.max_resident - len(pool.runners), limit)
            if self.is_stopping or limit <= 0:
                return
            rows = await queries.orchestrator.acquire_executions(
                self._database, graphs=graphs, limit=limit, owner=pool.orchestrator_id, token=generate_token()
            )
            pool.limiter.record_acquired(len(rows))
            for row in rows:
                if stale_runner := pool.runners.get(row.id):
                    stale_runner.abandon()
                if not any(executor.try_submit(row) for executor in self._external_executors):
                    pool.start_runner(row)
        if len(rows) == limit:
            self.acquisition_loop.trigger()

    async def _reconcile_runners(self) -> None:
        """Reconcile the runners with the database, after lost notifications, leases or commit acknowledgements."""
        # An eager start during the query may be missing from its result.
        earlier_runners = list(self._pool.runners.values())
        rows = await queries.orchestrator.list_owned_executions(self._database, owner=self._pool.orchestrator_id)
        owned_rows = {row.id: row for row in rows}
        self._polled_at = time.monotonic()
        for runner in earlier_runners:
            row = owned_rows.get(runner.id)
            if row is None or row.token != runner.token:
                if not runner.is_closed:
                    runner.abandon()
            elif row.last_result_position > runner.result_reader.last_position:
                runner.result_reader.schedule_read()
        for executor in self._external_executors:
            executor.retain_executions(owned_rows)
        await self._pool.row_locks.run_batch(
            "orphans",
            [row.id for row in rows if self._is_orphan(row)],
            lambda ids: self.release_orphans(self._database, [owned_rows[id] for id in ids]),
        )

    def _is_orphan(self, row: OwnedExecutionRow) -> bool:
        return (
            not self._pool.holds_execution(row.id, row.token)
            and not any(executor.holds_execution(row.id, row.token) for executor in self._external_executors)
            and (self.is_stopping or row.unstarted_seconds is None or row.unstarted_seconds > LOST_START_SECONDS)
        )

    async def release_orphans(self, database: Database, owned_rows: Iterable[OwnedExecutionRow]) -> None:
        """Release those of `owned_rows` that this process does not run. The lease's thread also calls this."""
        await release_executions(database, [(row.id, row.token) for row in owned_rows if self._is_orphan(row)])

    async def drain(self) -> None:
        """Stop acquiring executions, and release all of them."""
        self.is_stopping = True
        with contextlib.suppress(Unavailable):  # A lease without a start token stops eager starts.
            await self.renew_lease(self._database, self._settings.lease)
        await self._bus.publish_notification("runnable")
        async with self._acquisition_lock:
            await asyncio.gather(self._pool.drain(), *(executor.drain() for executor in self._external_executors))
            with contextlib.suppress(Unavailable):
                await self._reconcile_runners()
        await self._pool.dispatcher.acknowledgements.send_pending_messages()
        await self._bus.publish_notification("runnable")

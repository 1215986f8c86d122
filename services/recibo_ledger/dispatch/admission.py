"""Moves calls from a capability's admission queue in PostgreSQL to its JetStream queue.

Calls are admitted by priority, then round-robin by fairness key, within the capability's rate and concurrency limits.
The JetStream queue is limited to half of the workers' slots, so a high-priority call starts in the next round of calls.
"""

import math
import time

from recibo_contracts.config.workspace import Workspace
from recibo_platform.database import queries
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.calls.receipts import parse_or_quarantine
from recibo_platform.runtime.periodic_task import PeriodicTask

POLL_INTERVAL_SECONDS = 0.05
"""The interval while calls wait for the rate limit, or for capacity whose release another replica observed."""
_IDLE_INTERVAL_SECONDS = 3600.0
_RANKING_BATCH_SIZE = 5000
_STANDING_BACKLOG_SECONDS = 0.25
"""A shorter backlog is a burst. If it stopped direct dispatch, the extra queued calls could sustain the backlog."""


class AdmissionController:
    def __init__(self, call_service: CallService, workspace: Workspace) -> None:
        self.loop = PeriodicTask("admission", self.admit_calls, self._get_poll_interval)
        self._call_service = call_service
        self._workspace = workspace
        self._backlogged: dict[str, float] = {}
        """The monotonic time since which each capability has had a backlog."""
        self._marked_during_run: set[str] = set()
        """Capabilities that may have gained a backlog after the current run found their admission queue empty."""
        self._initialized: set[str] = set()
        """Capabilities whose throttle row exists."""

    def mark_backlogged(self, names: list[str]) -> None:
        if names:
            self._backlogged = dict.fromkeys(names, time.monotonic()) | self._backlogged
            self._marked_during_run.update(names)
            self.loop.trigger()

    def has_standing_backlog(self, name: str) -> bool:
        return time.monotonic() - self._backlogged.get(name, math.inf) > _STANDING_BACKLOG_SECONDS

    def notify_worker_activity(self, name: str) -> None:
        """Trigger admission if capability `name` has a backlog, because a claim or a report may free capacity."""
        if name in self._backlogged:
            self.loop.trigger()

    async def admit_calls(self) -> None:
        self._marked_during_run.clear()
        for name in list(self._backlogged):
            has_more = await self._call_service.row_locks.run_batch(
                "admission", [name], lambda names: self._admit_capability_calls(names[0])
            )
            if has_more is False and name not in self._marked_during_run:
                del self._backlogged[name]

    def _get_poll_interval(self) -> float:
        return POLL_INTERVAL_SECONDS if self._backlogged else _IDLE_INTERVAL_SECONDS

    async def _admit_capability_calls(self, name: str) -> bool:
        """Admit and publish as many calls as the limits allow. Return whether more calls are waiting."""
        worker_config, database = self._workspace.workers[name], self._call_service.database
        if name not in self._initialized:
            await queries.admission.create_throttle(database, name=name)
        if self._workspace.fairness or name not in self._initialized:
            await queries.admission.rank_waiting_calls(database, name=name, limit=_RANKING_BATCH_SIZE)
        # The token bucket holds the tokens that accrue between two polls, so polling does not lower the rate.
        burst = worker_config.rate and 1 + worker_config.rate * POLL_INTERVAL_SECONDS * 2
        (row,) = await queries.admission.admit_calls(
            database,
            name=name,
            slots_per_worker=(worker_config.concurrency + 1) // 2,
            max_concurrency=worker_config.max_concurrency,
            rate=worker_config.rate,
            burst=burst,
            locked_ids=self._call_service.row_locks.list_recently_locked_ids(),
        )
        (self._initialized.add if row.has_throttle else self._initialized.discard)(name)
        for call_id, data in zip(row.call_ids, row.receipts, strict=True):
            if receipt := await parse_or_quarantine(database, data, call_id):
                await self._call_service.bus.publish_delegation(receipt, row.now)
        return bool(row.has_more)

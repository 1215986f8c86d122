"""Detects which followed executions have changed, with one statement for all the streams of a replica.

A revision is an opaque summary of an execution's rows. A follower reads after each new revision, so it misses no
change, even if NATS loses every message.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from recibo_platform.database import queries
from recibo_platform.database.query import Query, Session
from recibo_platform.runtime.periodic_task import PeriodicTask

IDLE_INTERVAL_SECONDS = 0.5
_ACTIVE_INTERVAL_SECONDS = 0.02
_BACKOFF_MULTIPLIER = 1.5
_UNKNOWN_REVISION = "unknown"


@dataclass(slots=True, eq=False)
class _Watch:
    execution_id: str
    on_change: Callable[[bool], None]
    initial_delay_seconds: float
    revision: str = _UNKNOWN_REVISION
    delay_seconds: float = 0
    due_at: float = 0


class ChangePoller:
    """Polls every watch at `IDLE_INTERVAL_SECONDS`, and a new or recently changed one sooner, with a backoff."""

    def __init__(self, database: Session, list_changes: Query[..., queries.execution_tree.RevisionRow]) -> None:
        self._database = database
        self._list_changes = list_changes
        self._watches: dict[str, set[_Watch]] = {}
        self._active_watches: set[_Watch] = set()
        self._active_task = PeriodicTask(list_changes.name, self._poll_active_watches, self._get_active_interval)

    async def run(self) -> None:
        """Poll until cancelled. The tasks are separate, so that a poll of many idle watches delays no active one."""
        idle_task = PeriodicTask(self._list_changes.name, self.poll_all_watches, IDLE_INTERVAL_SECONDS)
        await asyncio.gather(idle_task.run(), self._active_task.run())

    @contextlib.contextmanager
    def watch_execution(
        self, execution_id: str, on_change: Callable[[bool], None], initial_delay_seconds: float = IDLE_INTERVAL_SECONDS
    ) -> Iterator[None]:
        """Call `on_change(has_ended)` at the first poll, and at each later poll that finds a new revision."""
        watch = _Watch(execution_id, on_change, initial_delay_seconds)
        self._watches.setdefault(execution_id, set()).add(watch)
        self._schedule_poll(watch, initial_delay_seconds)
        try:
            yield
        finally:
            self._active_watches.discard(watch)
            self._watches[execution_id].remove(watch)
            if not self._watches[execution_id]:
                del self._watches[execution_id]

    def invalidate_revision(self, execution_id: str) -> None:
        """Make the next successful poll report a change of `execution_id`."""
        for watch in self._watches.get(execution_id, ()):
            watch.revision = _UNKNOWN_REVISION

    async def poll_all_watches(self) -> None:
        await self._poll_watches([watch for watches in self._watches.values() for watch in watches])

    async def _poll_active_watches(self) -> None:
        next_run_at = time.monotonic() + _ACTIVE_INTERVAL_SECONDS
        due_watches = [watch for watch in self._active_watches if watch.due_at < next_run_at]
        for watch in due_watches:
            self._schedule_poll(watch, watch.delay_seconds * _BACKOFF_MULTIPLIER)
        await self._poll_watches(due_watches)

    def _get_active_interval(self) -> float:
        return _ACTIVE_INTERVAL_SECONDS if self._active_watches else IDLE_INTERVAL_SECONDS

    def _schedule_poll(self, watch: _Watch, delay_seconds: float) -> None:
        if delay_seconds >= IDLE_INTERVAL_SECONDS:
            self._active_watches.discard(watch)
            return
        if not self._active_watches:
            self._active_task.trigger()
        watch.delay_seconds, watch.due_at = delay_seconds, time.monotonic() + delay_seconds
        self._active_watches.add(watch)

    async def _poll_watches(self, watches: list[_Watch]) -> None:
        if not watches:
            return
        rows = await self._list_changes(
            self._database,
            ids=",".join([watch.execution_id for watch in watches]),
            revisions=",".join([watch.revision for watch in watches]),
        )
        for row in rows:
            watch = watches[row.list_index]
            if watch in self._watches.get(watch.execution_id, ()):
                watch.revision = row.revision
                self._schedule_poll(watch, watch.initial_delay_seconds)
                watch.on_change(row.has_ended)

"""Keeps a row that stays locked from delaying the other work of a batch or a loop.

A batch waits for a lock as usual, but only for `BATCH_LOCK_TIMEOUT`. Its items are then retried separately, so the
first retry of an unaffected item succeeds. Brief contention therefore costs no additional statement.
"""

import asyncio
import contextlib
import itertools
import math
import time
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection

from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.errors import Unavailable
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import Batcher, spawn_task

BATCH_LOCK_TIMEOUT = "250ms"
"""The `lock_timeout` of the ledger's connections. The batched statements of other services set the same value."""
RECENT_LOCK_SECONDS = 5.0
"""How long an id counts as recently locked. It exceeds the interval at which a worker resends a deferred report."""
REQUEST_LOCK_TIMEOUT = "100ms"
"""The `lock_timeout` of the API's connections. A request waits longer in `RowLockIsolator.run_request`."""
REQUEST_LOCK_WAIT_SECONDS = 5.0
_MAX_PROBED_IDS = 5000


class RowLocked(Unavailable):
    """A statement exceeded its `lock_timeout`. Its transaction was rolled back, so the outcome is known."""

    def __init__(self, message: str = "Another transaction has locked a row that this operation needs.") -> None:
        super().__init__(message)


class RowLockIsolator:
    """Retries the work that needs a locked row, on at most three connections, and tracks the ids that were locked."""

    def __init__(self, database: Session) -> None:
        self._database = database
        self._probe_batcher = Batcher(self._probe_ids, _MAX_PROBED_IDS)
        # First retries have their own lock, so that they don't queue behind work that waits for a row again.
        self._first_retry_lock, self._later_retry_lock = asyncio.Lock(), asyncio.Lock()
        self._request_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._deferred_ids: dict[str, set[str]] = defaultdict(set)
        """The ids that are being retried in the background, by job name."""
        self._locked_at: dict[str, float] = {}
        """The monotonic time at which each id was last found locked, oldest first."""

    def was_recently_locked(self, id: str) -> bool:
        return time.monotonic() - self._locked_at.get(id, -math.inf) < RECENT_LOCK_SECONDS

    def list_recently_locked_ids(self) -> list[str]:
        return list(filter(self.was_recently_locked, self._locked_at))

    def is_deferred(self, job_name: str, id: str) -> bool:
        return id in self._deferred_ids[job_name]

    def count_deferred_ids(self) -> int:
        return sum(map(len, self._deferred_ids.values()))

    async def find_locked_ids(self, ids: Collection[str]) -> set[str]:
        """Return the ids of executions and calls among `ids` that are locked now, without waiting."""
        locked_ids = {row.id for row in await queries.locks.list_locked_ids(self._database, ids=list(ids))}
        for id in locked_ids:
            self._record_lock(id)
        return locked_ids

    @contextlib.asynccontextmanager
    async def serialize_requests(self, id: str) -> AsyncIterator[None]:
        """Admit one request at a time for the row `id`, so that requests for a locked row use only one connection."""
        lock = self._request_locks.setdefault(id, asyncio.Lock())
        try:
            async with asyncio.timeout(REQUEST_LOCK_WAIT_SECONDS if lock.locked() else None):
                await lock.acquire()
        except TimeoutError:
            raise RowLocked from None
        try:
            yield
        finally:
            lock.release()

    async def run_request[Result](self, id: str, operation: Callable[[], Awaitable[Result]]) -> Result:
        """Return `operation()`, which needs the row `id` and must be safe to repeat after `RowLocked`.

        While a row is locked, wait without a connection. Raise `RowLocked` after `REQUEST_LOCK_WAIT_SECONDS`.
        """
        deadline = time.monotonic() + REQUEST_LOCK_WAIT_SECONDS
        if not self.was_recently_locked(id):
            with contextlib.suppress(RowLocked):
                return await operation()
        return await self.retry_until_unlocked(id, operation, deadline)

    async def run_batch[Result](
        self,
        job_name: str,
        ids: Collection[str],
        process_ids: Callable[[list[str]], Awaitable[Result]],
    ) -> Result | None:
        """Call `process_ids` with the `ids` that are not deferred. Return None if there are none, or a row is locked.

        After `RowLocked`, each id is deferred: it is processed alone in the background, and later batches of
        `job_name` omit it until then. `process_ids` must therefore be safe to repeat.
        """
        deferred_ids = self._deferred_ids[job_name]
        if not (batch := [id for id in ids if id not in deferred_ids]):
            return None
        try:
            return await process_ids(batch)
        except RowLocked:
            for id in set(batch) - deferred_ids:
                deferred_ids.add(id)
                spawn_task(self._process_deferred_id(job_name, id, process_ids))
            return None

    async def retry_until_unlocked[Result](
        self, id: str, operation: Callable[[], Awaitable[Result]], deadline: float = math.inf
    ) -> Result:
        """Repeat `operation` with backoff until it doesn't raise `RowLocked`. It doesn't run while `id` is locked.

        Raises:
            RowLocked: The monotonic time `deadline` has passed.
        """
        for retry_index in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            if not await self._probe_batcher.submit(id):
                try:
                    async with self._later_retry_lock if retry_index else self._first_retry_lock:
                        if time.monotonic() < deadline:
                            return await operation()
                except RowLocked:
                    self._record_lock(id)
            delay = compute_backoff_delay(retry_index, initial_seconds=0.125, max_seconds=1)
            await asyncio.sleep(delay - time.monotonic() % delay)  # Aligned retries share one probe statement.
        raise RowLocked

    async def _process_deferred_id(
        self, job_name: str, id: str, process_ids: Callable[[list[str]], Awaitable[object]]
    ) -> None:
        try:
            with contextlib.suppress(Unavailable):  # The job's next batch includes the id again.
                await self.retry_until_unlocked(id, lambda: process_ids([id]))
        except Exception:
            log.exception("deferred work failed", job=job_name, id=id)
        finally:
            self._deferred_ids[job_name].discard(id)

    async def _probe_ids(self, ids: list[str]) -> list[bool]:
        try:
            locked_ids = await self.find_locked_ids(ids)
        except Unavailable:
            locked_ids = set()  # Each operation handles the outage itself.
        return [id in locked_ids for id in ids]

    def _record_lock(self, id: str) -> None:
        if not self.was_recently_locked(id):
            log.warning("a row is locked by another transaction; deferring its work", id=id)
        self._locked_at.pop(id, None)
        self._locked_at[id] = time.monotonic()
        while not self.was_recently_locked(oldest_id := next(iter(self._locked_at))):
            del self._locked_at[oldest_id]

"""Rejects new executions and calls while the backlog is at its limit, except within their flow's reserve.

The reserves add up to `max_backlog`, so starts are accepted up to at most twice that limit. The direct calls of a
specialist count as one flow, `capability:NAME`.
"""

import time
from collections import Counter
from collections.abc import Awaitable, Callable

from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.execution_service import Overloaded
from recibo_platform.runtime.periodic_task import Batcher, PeriodicTask

_SAMPLES_PER_RESERVE = 100
"""A flow's backlog is estimated with a standard error of at most 10% at the size of its reserve."""
_MIN_REFRESH_INTERVAL_SECONDS = 1.0
_MAX_REFRESH_INTERVAL_SECONDS = 10.0
_MAX_DUTY_CYCLE = 0.1
"""The fraction of time for periodic counts by flow. Fan-outs can make the backlog much larger than its limit."""


class AdmissionController:
    def __init__(self, database: Session, max_backlog: int, flow_count: int) -> None:
        self._database = database
        self._max_backlog = max_backlog
        self._reserve = max(1, max_backlog // max(1, flow_count))
        self._backlog_count = 0
        self._backlog_by_flow: Counter[str] | None = None
        """None if the last count was below `max_backlog`."""
        self._admitted_since_count: Counter[str] = Counter()
        """Requests that the last count may have missed. They may have finished, so they trigger a recount first."""
        self._in_flight: Counter[str] = Counter()
        self._flow_count_seconds = 0.0
        self._count_batcher = Batcher(self._count_backlog)

    async def refresh_backlog_count(self) -> None:
        await self._count_batcher.submit(None)

    def list_full_flows(self) -> list[str]:
        """Return the flows whose starts are rejected according to the last count."""
        return sorted(flow for flow in self._backlog_by_flow or () if self._is_full(flow, Counter()))

    async def run_periodic_count(self) -> None:
        await PeriodicTask("backlog", self.refresh_backlog_count, self._get_refresh_interval).run()

    def _get_refresh_interval(self) -> float:
        interval_seconds = self._flow_count_seconds / _MAX_DUTY_CYCLE
        return min(max(_MIN_REFRESH_INTERVAL_SECONDS, interval_seconds), _MAX_REFRESH_INTERVAL_SECONDS)

    async def _count_backlog(self, requests: list[None]) -> list[None]:
        committed = self._admitted_since_count - self._in_flight
        (total,) = await queries.executions.count_backlog(self._database, limit=self._max_backlog)
        backlog_by_flow, started_at = None, time.monotonic()
        if total.backlog + (self._admitted_since_count - committed).total() >= self._max_backlog:
            rows = await queries.overviews.count_backlog_by_flow(
                self._database, sample_interval=max(1, self._reserve // _SAMPLES_PER_RESERVE)
            )
            backlog_by_flow = Counter({row.flow: row.backlog for row in rows})
        self._flow_count_seconds = time.monotonic() - started_at
        self._backlog_count, self._backlog_by_flow = total.backlog, backlog_by_flow
        self._admitted_since_count -= committed
        return requests

    async def admit_request[T](self, flow: str, store_request: Callable[[], Awaitable[T]]) -> T:
        """Return `await store_request()`. Raise `Overloaded` if the backlog and the reserve of `flow` are both full."""
        if self._is_full(flow, self._admitted_since_count):
            await self._check_capacity(flow)
        self._admitted_since_count[flow] += 1
        self._in_flight[flow] += 1
        try:
            return await store_request()
        finally:
            self._in_flight[flow] -= 1

    async def _check_capacity(self, flow: str) -> None:
        if not self._is_full(flow, Counter()):
            await self.refresh_backlog_count()
        while self._is_full(flow, self._admitted_since_count):
            if self._backlog_by_flow is not None:
                raise Overloaded(
                    f"The flow '{flow}' has filled its reserve of {self._reserve:,} queued executions and calls, and "
                    f"all flows together have reached the backlog limit of {self._max_backlog:,} (RECIBO_MAX_BACKLOG). "
                    "Send the request again later."
                )
            await self.refresh_backlog_count()

    def _is_full(self, flow: str, uncounted: Counter[str]) -> bool:
        """Return whether the last count plus `uncounted` may leave no capacity for `flow`."""
        return self._backlog_count + uncounted.total() >= self._max_backlog and (
            self._backlog_by_flow is None or self._backlog_by_flow[flow] + uncounted[flow] >= self._reserve
        )

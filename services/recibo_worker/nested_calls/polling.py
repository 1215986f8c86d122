"""Polls the ledger for the results of an attempt's nested calls, and suspends the attempt if the wait is long."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from recibo_contracts.nested_calls import NestedResult
from recibo_worker.nested_calls.requests import RequestSender

_INITIAL_POLL_INTERVAL_SECONDS = 0.005
_MAX_POLL_INTERVAL_SECONDS = 0.25
_PARALLEL_REQUEST_GRACE_SECONDS = 0.1
"""A suspension is delayed by this, so that parallel tool calls open their approvals together."""
_MAX_WAIT_SECONDS = 5.0
"""An attempt that gets no result for this long is suspended, even if it waits for no person."""
_MAX_TIMEOUT_FRACTION_WAITED = 0.25
"""An attempt that has waited for this part of its timeout in total is suspended. Its successor has a whole timeout."""


class ResultPoller:
    """`deadline` is on the `time.monotonic` clock, and `timeout_seconds` is the attempt's whole timeout."""

    def __init__(
        self,
        send_request: RequestSender,
        start_task: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        deadline: float,
        timeout_seconds: float,
    ) -> None:
        self._send_request = send_request
        self._start_task = start_task
        self._deadline = deadline
        self._timeout_seconds = timeout_seconds
        self._opening_count = 0
        """The number of requests that the ledger has not confirmed yet."""
        self._waiters: dict[str, asyncio.Future[NestedResult]] = {}
        self._poll_task: asyncio.Task[None] | None = None
        self._active_at = time.monotonic()
        """When a call was last opened or a result last received."""
        self._waited_seconds = 0.0

    @contextlib.contextmanager
    def defer_suspension(self) -> Iterator[None]:
        """Prevent a suspension while the block opens a call."""
        self._opening_count += 1
        try:
            yield
        finally:
            self._opening_count -= 1
            self._active_at = time.monotonic()

    async def wait_for_result(self, call_id: str) -> NestedResult:
        future: asyncio.Future[NestedResult] = asyncio.get_running_loop().create_future()
        self._waiters[call_id] = future
        if self._poll_task is None or self._poll_task.done():
            self._poll_task = self._start_task(self._poll_until_settled())
        try:
            return await future
        finally:
            self._waiters.pop(call_id, None)

    async def _poll_until_settled(self) -> None:
        is_long_wait = False
        while self._waiters:
            started_at = time.monotonic()
            interval = max(_INITIAL_POLL_INTERVAL_SECONDS, (started_at - self._active_at) / 4)
            await asyncio.sleep(min(interval, _MAX_POLL_INTERVAL_SECONDS))
            if call_ids := list(self._waiters):
                response = await self._send_request("suspend" if self._must_suspend(is_long_wait) else "poll", call_ids)
                is_long_wait = response.is_long_wait
                for result in response.results:
                    self._active_at = time.monotonic()
                    if (future := self._waiters.pop(result.call, None)) and not future.done():
                        future.set_result(result)
            self._waited_seconds += time.monotonic() - started_at

    def _must_suspend(self, is_long_wait: bool) -> bool:
        now = time.monotonic()
        idle_seconds = now - self._active_at
        return not self._opening_count and (
            idle_seconds >= (_PARALLEL_REQUEST_GRACE_SECONDS if is_long_wait else _MAX_WAIT_SECONDS)
            or self._waited_seconds >= self._timeout_seconds * _MAX_TIMEOUT_FRACTION_WAITED
            or idle_seconds >= self._deadline - now
        )

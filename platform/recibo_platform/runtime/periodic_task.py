"""Background tasks: a periodic task that can be triggered early, and a batcher that coalesces concurrent requests."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NoReturn

from recibo_contracts.errors import Unavailable
from recibo_platform.observability.logging import log

_background_tasks: set[asyncio.Task[Any]] = set()


def spawn_task(coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """Start a fire-and-forget task. Retain a reference to it, because the event loop holds only a weak one."""
    task = asyncio.create_task(coroutine)
    _background_tasks.add(task)
    task.add_done_callback(_background_tasks.discard)
    return task


class PeriodicTask:
    """Runs `step` when triggered, and at least every `interval` seconds. A failed step is logged and retried.

    If `interval` is a function, it is called after each step and returns the seconds until the next one.
    """

    def __init__(self, name: str, step: Callable[[], Awaitable[object]], interval: float | Callable[[], float]) -> None:
        self._name = name
        self._step = step
        self._interval = interval
        self._triggered = asyncio.Event()

    def trigger(self) -> None:
        """Run the step now, or immediately after the step that is in progress."""
        self._triggered.set()

    async def run(self) -> NoReturn:
        is_failing = False
        while True:
            self._triggered.clear()
            try:
                await self._step()
                is_failing = False
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("periodic task failed", loop=self._name)
                elif not is_failing:
                    log.warning("waiting for a server", loop=self._name, reason=str(error))
                is_failing = True
                await asyncio.sleep(min(self._get_interval(), 0.2))
                continue
            timer = asyncio.get_running_loop().call_later(self._get_interval(), self._triggered.set)
            await self._triggered.wait()
            timer.cancel()

    def _get_interval(self) -> float:
        return self._interval() if callable(self._interval) else self._interval


class Batcher[Item, Result]:
    """Processes submitted items in batches, one batch at a time.

    An idle batcher starts a batch immediately. Items that are submitted during a batch form the next one.
    `process_batch` must return one result for each item, in order.
    """

    def __init__(
        self, process_batch: Callable[[list[Item]], Awaitable[Sequence[Result]]], max_batch_size: int = 256
    ) -> None:
        self._process_batch = process_batch
        self._max_batch_size = max_batch_size
        self._pending: list[tuple[Item, asyncio.Future[Result]]] = []
        self._is_draining = False

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """Enqueue `item` and return a future for its result."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._pending.append((item, future))
        if not self._is_draining:
            self._is_draining = True
            spawn_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._pending:
            batch, self._pending = self._pending[: self._max_batch_size], self._pending[self._max_batch_size :]
            await self._run_batch(batch)
        self._is_draining = False

    async def _run_batch(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._process_batch([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, Unavailable):
                # Retry each item separately, so that one invalid item does not fail the others.
                for entry in batch:
                    await self._run_batch([entry])
                return
            for _, future in batch:
                with contextlib.suppress(asyncio.InvalidStateError):
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)

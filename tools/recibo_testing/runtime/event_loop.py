"""An event loop on a dedicated thread that detects when it is idle and can fast-forward its timers."""

import asyncio
import selectors
import threading
from collections.abc import Callable
from typing import Any

from recibo._internal.sync_bridge import BLOCKING_TASK_NAME
from recibo_platform.runtime.executors import DaemonThreadPoolExecutor

_EXECUTOR = DaemonThreadPoolExecutor()
_SHUTDOWN_TIMEOUT_SECONDS = 1.0


class _Selector(selectors.DefaultSelector):
    def __init__(self, adjust_timeout: Callable[[float | None], float | None]) -> None:
        super().__init__()
        self._adjust_timeout = adjust_timeout

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        return ready if ready or timeout == 0 else super().select(self._adjust_timeout(timeout))


class SimulationEventLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._skipped_seconds = 0.0
        self._executor_jobs: set[asyncio.Future[Any]] = set()
        self._idle_waiter: tuple[asyncio.Future[bool], float, Callable[[], bool]] | None = None
        super().__init__(_Selector(self._adjust_select_timeout))
        self.set_default_executor(_EXECUTOR)
        self.thread = threading.Thread(target=self.run_forever, name="recibo-testing", daemon=True)
        self.thread.start()

    def time(self) -> float:
        return super().time() + self._skipped_seconds

    def run_in_executor[*Ts, T](self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        self._executor_jobs.add(job := super().run_in_executor(executor, func, *args))
        job.add_done_callback(self._executor_jobs.discard)
        return job

    async def wait_until_idle(self, max_skip_seconds: float = 0, can_skip: Callable[[], bool] = lambda: True) -> bool:
        """Wait until no task is runnable and no executor thread is active. Return whether a timer is still pending.

        Timers that are due within `max_skip_seconds` are fast-forwarded first, for as long as `can_skip()` is true.
        """
        idle_future: asyncio.Future[bool] = self.create_future()
        self._idle_waiter = idle_future, self.time() + max_skip_seconds, can_skip
        try:
            return await idle_future
        finally:
            self._idle_waiter = None

    def _adjust_select_timeout(self, timeout: float | None) -> float | None:
        if self._idle_waiter is None or self._idle_waiter[0].done() or self._has_active_threads():
            return timeout
        idle_future, skip_deadline, can_skip = self._idle_waiter
        if timeout is not None and self.time() + timeout <= skip_deadline and can_skip():
            self._skipped_seconds += timeout
        else:
            idle_future.set_result(timeout is not None)
        return 0

    def _has_active_threads(self) -> bool:
        """Return whether an executor thread may be making progress.

        While one thread waits in `blocking`, the other threads may be waiting for it, so only their tasks show whether
        there is progress.
        """
        return bool(self._executor_jobs) and not any(
            task.get_name() == BLOCKING_TASK_NAME for task in asyncio.all_tasks(self)
        )

    def shut_down(self) -> None:
        """Stop the loop from another thread. If code blocks the loop, its daemon thread ends with the process."""
        asyncio.run_coroutine_threadsafe(self._cancel_tasks_and_stop(), self)
        self.thread.join(2 * _SHUTDOWN_TIMEOUT_SECONDS)
        if not self.thread.is_alive():
            self.close()

    async def _cancel_tasks_and_stop(self) -> None:
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=_SHUTDOWN_TIMEOUT_SECONDS)
        await self.shutdown_asyncgens()
        self.stop()

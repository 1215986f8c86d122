"""Threads that isolate blocking user code from Recibo's own tasks."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

THREAD_NAME = "recibo-user-code"
IDLE_TIMEOUT_SECONDS = 10
"""An idle thread exits after this time, so that a burst of blocking synchronous nodes leaves no threads running."""


class DaemonThreadPoolExecutor(ThreadPoolExecutor):
    """An unbounded pool of daemon threads.

    `ThreadPoolExecutor` joins its threads at exit, so one blocked handler would delay exit beyond any grace period.
    """

    def __init__(self) -> None:
        super().__init__(1)
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run_job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self._jobs.put(run_job)
        if not self._idle_threads.acquire(blocking=False):
            threading.Thread(target=self._run_jobs, name=THREAD_NAME, daemon=True).start()
        return future

    def _run_jobs(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=IDLE_TIMEOUT_SECONDS)()
            except queue.Empty:
                # If the acquire fails, `submit` has reserved this thread for a job that is already queued.
                if self._idle_threads.acquire(blocking=False):
                    return
            else:
                self._idle_threads.release()


@contextlib.asynccontextmanager
async def run_in_thread(create_coroutine: Callable[[], Coroutine[Any, Any, Any]]) -> AsyncIterator[None]:
    """Run a coroutine on a separate thread's event loop, which continues while user code blocks the main loop."""
    stop_future: Future[None] = Future()

    async def run_until_stopped() -> None:
        await asyncio.wait(
            [asyncio.create_task(create_coroutine()), asyncio.wrap_future(stop_future)], return_when="FIRST_COMPLETED"
        )

    thread = threading.Thread(target=lambda: asyncio.run(run_until_stopped()), name="recibo-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_future.set_result(None)
        await asyncio.to_thread(thread.join, 2)

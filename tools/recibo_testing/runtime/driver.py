"""Submits a test's actions from the test's thread to the simulation's event loop, and waits for their results."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable

from recibo_contracts.errors import UsageError
from recibo_testing.in_memory.store import InMemoryDatabase
from recibo_testing.runtime.event_loop import SimulationEventLoop
from recibo_testing.runtime.scheduler import SimulationScheduler
from recibo_testing.runtime.workspace_overrides import WorkspaceOverrides

_NOT_OPEN_MESSAGE = "This mesh is not open. Use it inside `with Mesh(...) as mesh:`."


class SimulationDriver:
    def __init__(self, timeout: float) -> None:
        self.is_action_running = False
        self._timeout = timeout
        self._loop: SimulationEventLoop | None = None
        self._scheduler: SimulationScheduler | None = None

    def open(self, overrides: WorkspaceOverrides, database: InMemoryDatabase, replay: bool) -> None:
        with contextlib.ExitStack() as resources:
            self._loop = SimulationEventLoop()
            resources.callback(self._loop.shut_down)
            resources.enter_context(overrides.attach_provider(database))
            self._scheduler = SimulationScheduler(overrides, database, self._loop, replay)
            self.run_on_loop(self._scheduler.open)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._loop = self._scheduler = None
        self._resources.close()

    @property
    def scheduler(self) -> SimulationScheduler:
        if self._scheduler is None:
            raise UsageError(_NOT_OPEN_MESSAGE)
        return self._scheduler

    def run_action(self, action: Callable[[], Awaitable[object]]) -> list[str]:
        """Run `action` and all the work that results from it. Return the ids of the executions that ran."""
        if self.is_action_running:  # The caller is a handler. The resulting work runs after it returns.
            self.run_on_loop(action)
            return []

        async def run_action_until_idle() -> None:
            await action()
            await self.scheduler.run_until_idle()

        self.is_action_running = True
        try:
            self.run_on_loop(run_action_until_idle)
        finally:
            self.is_action_running = False
        return self.scheduler.take_resumed_execution_ids()

    def run_on_loop[T](self, action: Callable[[], Awaitable[T]]) -> T:
        if self._loop is None:
            raise UsageError(_NOT_OPEN_MESSAGE)
        if threading.current_thread() is self._loop.thread:
            raise UsageError("An `async def` handler or node can't use the mesh that runs it. A plain `def` can.")

        async def await_action() -> T:
            return await action()

        future = asyncio.run_coroutine_threadsafe(await_action(), self._loop)
        try:
            if concurrent.futures.wait([future], self._timeout).done:
                return future.result()
            handler_name = self.scheduler.running_handler_name
            raise TimeoutError(
                f"The mesh was still busy after {self._timeout:g} s of wall-clock time"
                + (f", in the handler of '{handler_name}'" if handler_name else "")
                + ". A node or a handler may never return, or a call may be retried indefinitely. "
                "If the work is only slow, increase `timeout`."
            )
        finally:
            future.cancel()

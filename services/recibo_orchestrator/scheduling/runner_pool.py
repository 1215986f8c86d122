"""Holds the executions that run in this process's memory, and evicts them."""

import asyncio
import gc
import time
from collections.abc import Callable

from recibo_contracts.config.workspace import Workspace
from recibo_orchestrator.concurrency.propagation import wait_for_propagation
from recibo_orchestrator.dispatch.dispatcher import DirectDispatcher
from recibo_orchestrator.execution.batch_writer import BatchWriter
from recibo_orchestrator.execution.run_streams.replay_buffer import ReplayBuffer
from recibo_orchestrator.execution.runner import ExecutionRunner, RunnerDependencies, RunnerState
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.store import StoreFactory
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_orchestrator.scheduling import eviction
from recibo_orchestrator.scheduling.acquisition_limiter import AcquisitionLimiter
from recibo_orchestrator.scheduling.memory_pressure import relieve_memory_pressure
from recibo_orchestrator.scheduling.wakeup_batcher import WakeupBatcher
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import Database
from recibo_platform.database.queries.orchestrator import AcquiredExecutionRow
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.memory_budget import ByteSemaphore, compute_memory_budget
from recibo_platform.runtime.periodic_task import PeriodicTask

_EMPTY_CHECK_INTERVAL_SECONDS = 1.0
_MIN_RUNNERS_PER_COLLECTION = 100
_MAX_UNCOLLECTED_FRACTION = 0.25
_FINAL_COMMIT_SECONDS = 2


class RunnerPool:
    def __init__(
        self,
        orchestrator_id: str,
        settings: Settings,
        workspace: Workspace,
        flows: list[LoadedFlow],
        database: Database,
        bus: MessageBus,
        store_factory: StoreFactory,
        checkpointer_class: type[BufferedCheckpointer] = BufferedCheckpointer,
    ) -> None:
        self.orchestrator_id = orchestrator_id
        self.flows = {flow.fingerprint: flow for flow in flows}
        self.runners: dict[str, ExecutionRunner] = {}
        self.registry = SchemaRegistry(database)
        self.limiter = AcquisitionLimiter(flows)
        self.memory_budget = ByteSemaphore(compute_memory_budget(settings))
        self.on_capacity_available: Callable[[], None] = lambda: None
        self.eviction_loop = PeriodicTask("park", self._evict_idle_runners, lambda: self._eviction_interval_seconds)
        call_service = CallService(database, bus)
        self.row_locks = call_service.row_locks
        self.dispatcher = DirectDispatcher(orchestrator_id, call_service, self.registry, settings)
        self.wakeup_batcher = WakeupBatcher(self.runners, self.dispatcher.acknowledgements)
        self.replay_buffer = ReplayBuffer(bus)
        self._settings = settings
        self._dependencies = RunnerDependencies(
            settings,
            workspace,
            database,
            bus,
            store_factory,
            BatchWriter(call_service, self.registry, self.dispatcher),
            self.dispatcher,
            self.memory_budget,
            self.replay_buffer,
            self._unregister_runner,
            checkpointer_class,
        )
        self._eviction_interval_seconds = _EMPTY_CHECK_INTERVAL_SECONDS
        self._uncollected_count = 0
        """The runners that waited and were then unregistered since the last full garbage collection."""
        self._uncollected_bytes = 0
        """The memory that those runners had reserved."""

    def start_runner(
        self, row: AcquiredExecutionRow, *, is_eager_start: bool = False, is_output_awaited: bool = False
    ) -> ExecutionRunner:
        self.registry.set_database_incarnation(row.incarnation)
        self.runners[row.id] = runner = ExecutionRunner(
            self._dependencies,
            self.flows[row.fingerprint],
            row,
            is_eager_start=is_eager_start,
            is_output_awaited=is_output_awaited,
        )
        if self._eviction_interval_seconds == _EMPTY_CHECK_INTERVAL_SECONDS:
            self.eviction_loop.trigger()
        return runner

    def holds_execution(self, execution_id: str, token: str) -> bool:
        return (runner := self.runners.get(execution_id)) is not None and runner.token == token

    def _unregister_runner(self, runner: ExecutionRunner) -> None:
        if self.runners.get(runner.id) is runner:
            if len(self.runners) >= self._settings.max_resident:
                self.on_capacity_available()
            del self.runners[runner.id]
            if runner.state is RunnerState.PARKED or time.monotonic() - runner.started_at > eviction.MIN_IDLE_SECONDS:
                self._uncollected_count += 1
                self._uncollected_bytes += runner.memory.reservation.byte_count

    async def _evict_idle_runners(self) -> None:
        now, resident_count = time.monotonic(), len(self.runners)
        self._eviction_interval_seconds = (
            eviction.compute_check_interval(resident_count) if resident_count else _EMPTY_CHECK_INTERVAL_SECONDS
        )
        # After a stall of the event loop, a node that has its result but has not resumed yet looks idle. It gets these
        # iterations to act, and whatever it does is later than `now`.
        if resident_count:
            await wait_for_propagation()
        for runner in list(self.runners.values()):
            # Progress resets `takeovers`, so an execution that only waits is not isolated after another crash.
            if not runner.commit_buffer.has_progress and eviction.is_waiting_durably(runner, now):
                runner.commit_buffer.record_progress()
            eviction.evict_if_idle(runner, now, self._settings, resident_count)
        self.replay_buffer.prune_entries()
        if self.memory_budget.waiter_count:
            relieve_memory_pressure(self.runners.values(), self.memory_budget, now, self._settings)
        if self.limiter.update_limits(self.runners.values()):
            self.on_capacity_available()
        # A runner that waited is a reference cycle in the oldest generation, where thousands would accumulate.
        if (
            self._uncollected_count > _MIN_RUNNERS_PER_COLLECTION + len(self.runners)
            or self._uncollected_bytes > self.memory_budget.capacity * _MAX_UNCOLLECTED_FRACTION
        ):
            self._uncollected_count = self._uncollected_bytes = 0
            gc.collect()

    async def drain(self) -> None:
        """Release every execution: immediately if it waits, and otherwise when its running nodes finish."""
        deadline = time.monotonic() + self._settings.shutdown_grace
        while self.runners and time.monotonic() < deadline + _FINAL_COMMIT_SECONDS:
            for runner in list(self.runners.values()):
                runner.begin_draining()
                if time.monotonic() >= deadline or (
                    runner.tasks.is_idle and time.monotonic() > runner.last_active_at + 0.01
                ):
                    runner.stop("released")
            await asyncio.sleep(0.02)

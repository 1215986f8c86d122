"""Runs executions that may have crashed an orchestrator in child processes, and stops those that crash their own.

The orchestrator remains the owner of these executions, and a child commits with the orchestrator's fencing token.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Mapping

from recibo_contracts.errors import Unavailable
from recibo_contracts.limits import MIB
from recibo_orchestrator.failures import build_crash_attention
from recibo_orchestrator.isolation.child_process import ChildMain, ChildProcess
from recibo_orchestrator.isolation.memory_guard import MemoryGuard
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.database.queries.orchestrator import AcquiredExecutionRow, OwnedExecutionRow
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, commit_batch
from recibo_platform.engine.executions.release import Ownership
from recibo_platform.observability.logging import log
from recibo_platform.runtime.memory_budget import ByteSemaphore, Reservation
from recibo_platform.runtime.periodic_task import spawn_task

MIN_ISOLATION_TAKEOVER_COUNT = 2
"""One takeover is usually an ordinary SIGKILL or machine failure, from which executions recover at full speed."""
MAX_PROCESSES = 16
_REVOCATION_GRACE_SECONDS = 5
"""A child drops an execution whose token was revoked. After this time, a node is blocking the child's event loop."""
_MIN_PROCESS_BYTES = 32 * MIB
_SUPERVISION_INTERVAL_SECONDS = 0.5
_MAX_EXCLUSIVE_IDS = 1000


class IsolationPool:
    def __init__(
        self,
        child_main: ChildMain,
        settings: Settings,
        database: Database,
        memory_budget: ByteSemaphore,
        run_locally: Callable[[AcquiredExecutionRow], object],
    ) -> None:
        """Child processes count in `memory_budget`. `run_locally` gets the queued rows if no process can start."""
        self._memory_budget = memory_budget
        self._run_locally = run_locally
        self._child_main = child_main
        self._settings = settings
        self._database = database
        self._memory_guard = MemoryGuard()
        self._queued_rows: dict[Ownership, AcquiredExecutionRow] = {}
        self._assigned_processes: dict[Ownership, ChildProcess] = {}
        self._processes: dict[ChildProcess, Reservation] = {}
        self._exclusive_ids = deque[str](maxlen=_MAX_EXCLUSIVE_IDS)
        """The executions that the memory guard has killed. Their next runs reserve the whole budget."""
        self._is_supervising = False

    def holds_execution(self, execution_id: str, token: str) -> bool:
        return (execution_id, token) in self._queued_rows or (execution_id, token) in self._assigned_processes

    def try_submit(self, row: AcquiredExecutionRow) -> bool:
        """Queue `row` for a child process, or return False if it needs no isolation."""
        if row.takeovers < MIN_ISOLATION_TAKEOVER_COUNT:
            return False
        self._queued_rows[row.id, row.token] = row
        if not self._is_supervising:
            self._is_supervising = True
            spawn_task(self._supervise_processes())
        return True

    def retain_executions(self, owned_rows: Mapping[str, OwnedExecutionRow]) -> None:
        """Drop every execution that is not in `owned_rows`, because it was cancelled, released or taken over."""
        for key in [*self._queued_rows, *self._assigned_processes]:
            execution_id, token = key
            is_owned = execution_id in owned_rows and owned_rows[execution_id].token == token
            if not is_owned and self._queued_rows.pop(key, None) is None:
                asyncio.get_running_loop().call_later(_REVOCATION_GRACE_SECONDS, self._kill_assigned_process, key)

    def _kill_assigned_process(self, key: Ownership) -> None:
        if process := self._assigned_processes.get(key):
            process.kill(is_preempted=True)

    async def _supervise_processes(self) -> None:
        """Start one process at a time while executions are queued, so that each start sees the memory of the last."""
        try:
            while self._queued_rows or self._processes:
                await self._update_reservations()
                if self._queued_rows and (reservation := self._reserve_process_memory()):
                    if await self._start_process(reservation):
                        continue
                    while self._queued_rows and not self._processes:
                        self._run_locally(self._queued_rows.pop(next(iter(self._queued_rows))))
                self._park_blocked_execution()
                await asyncio.sleep(_SUPERVISION_INTERVAL_SECONDS)
        finally:
            self._is_supervising = False

    async def _update_reservations(self) -> None:
        for process in list(self._processes):
            private_bytes = await asyncio.to_thread(process.measure_private_bytes)
            if reservation := self._processes.get(process):
                reservation.force_grow(private_bytes)

    def _reserve_process_memory(self) -> Reservation | None:
        """Return None if no further process may start. The first always may, so that the queue advances."""
        if not self._processes:
            reservation = self._memory_budget.create_reservation()
            reservation.force_grow(_MIN_PROCESS_BYTES)
            return reservation
        if len(self._processes) < MAX_PROCESSES and self._memory_guard.allows_new_process:
            return self._memory_budget.try_reserve(_MIN_PROCESS_BYTES)
        return None

    def _park_blocked_execution(self) -> None:
        """Free a process if all are blocked while other work waits, which may be the child flow that they await."""
        active = {process: memory for process, memory in self._processes.items() if not memory.is_waiting}
        is_contended = self._queued_rows or any(memory.is_blocking_others for memory in active.values())
        if active and is_contended and all(process.is_blocked for process in active):
            process = next(iter(active))
            process.request_park()
            self._processes[process] = self._processes.pop(process)  # If it can't park, another is asked next.

    async def _start_process(self, reservation: Reservation) -> bool:
        try:
            process = ChildProcess(self._child_main, self._settings)
        except OSError as error:
            reservation.release()
            log.error("an isolated process failed to start", reason=str(error))
            return False
        self._processes[process] = reservation
        if len(self._processes) == 1:
            self._memory_guard.watch_processes(self._processes)
        fingerprints = frozenset[str]()
        with contextlib.suppress(OSError, EOFError):
            fingerprints = await asyncio.to_thread(process.start)
        # The workspace's files may have changed since the orchestrator loaded them.
        if fingerprints and all(row.fingerprint in fingerprints for row in self._queued_rows.values()):
            spawn_task(self._run_executions(process))
            await asyncio.sleep(0)  # The task takes its first row.
            return True
        reason = await self._close_process(process)
        log.error("an isolated process failed to start", reason="its graphs differ" if fingerprints else reason)
        return False

    async def _close_process(self, process: ChildProcess) -> str:
        try:
            return await asyncio.to_thread(process.close)
        finally:
            self._processes.pop(process).release()

    async def _run_executions(self, process: ChildProcess) -> None:
        while self._queued_rows:
            key = next(iter(self._queued_rows))
            self._assigned_processes[key], row = process, self._queued_rows[key]
            del self._queued_rows[key]
            log.warning("running an execution in isolation", execution_id=row.id, takeovers=row.takeovers)
            try:
                # Only a run that has the whole budget shows that the execution itself exceeds the memory limit.
                if is_exclusive := row.id in self._exclusive_ids:
                    await self._processes[process].grow(self._memory_budget.capacity)
                if not await asyncio.to_thread(process.run_execution, row):
                    exit_description = await self._close_process(process)
                    if process.is_out_of_memory and not is_exclusive:
                        self._exclusive_ids.append(row.id)
                    elif not process.is_preempted:
                        await self._record_crash(row, "out of memory" if process.is_out_of_memory else exit_description)
                    return
                if is_exclusive:
                    break
            finally:
                # If the orchestrator still owns the execution, its next poll releases it.
                del self._assigned_processes[key]
        await self._close_process(process)

    async def _record_crash(self, row: AcquiredExecutionRow, exit_description: str) -> None:
        """Stop the execution, except at its first isolated run, whose process something else may have killed."""
        log.error("an isolated execution crashed its process", execution_id=row.id, exit=exit_description)
        with contextlib.suppress(Unavailable):
            if row.takeovers == MIN_ISOLATION_TAKEOVER_COUNT:
                await queries.isolation.release_crashed_execution(self._database, id=row.id, token=row.token)
                return
            attention = build_crash_attention(
                row.id, f"It crashed a process in which no other execution ran ({exit_description})."
            )
            commit = ExecutionCommit(row.id, row.token, has_progress=True, stop_reason="attention", attention=attention)
            if await commit_batch(self._database, [commit]):
                log.warning("execution needs attention", reason=attention.reason, execution_id=row.id)

    async def drain(self) -> None:
        """Drop the queued executions, and give the running ones `shutdown_grace` seconds to finish their step."""
        self._queued_rows.clear()
        for process in self._assigned_processes.values():
            process.request_drain()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.shutdown_grace):
                while self._assigned_processes:
                    await asyncio.sleep(0.02)
        while self._processes or self._assigned_processes:
            for process, reservation in self._processes.items():
                process.kill(is_preempted=True)
                reservation.force_grant()
            await asyncio.sleep(0.02)

"""How the isolation pool shares its processes and the orchestrator's memory budget. The processes are simulated."""

import asyncio
import queue
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from recibo_contracts.limits import MIB
from recibo_orchestrator.isolation import process_pool
from recibo_orchestrator.isolation.child_process import ChildProcess, ControlMessage
from recibo_platform.runtime.memory_budget import ByteSemaphore


class SimulatedProcess:
    is_preempted = is_out_of_memory = is_blocked = False
    private_bytes = 0

    def __init__(self, started_runs):
        self._started_runs = started_runs
        self.outcomes = queue.Queue()

    def start(self):
        return frozenset(["graph"])

    def run_execution(self, row):
        self._started_runs.put((row.id, self))
        has_survived, self.is_blocked = self.outcomes.get(), False
        return has_survived

    def measure_private_bytes(self):
        return self.private_bytes

    def request_park(self):
        self.is_blocked = False
        self.outcomes.put(True)

    def request_drain(self):
        self.outcomes.put(True)

    def kill(self, *, is_preempted):
        self.is_preempted |= is_preempted
        self.outcomes.put(False)

    def close(self):
        return "SIGKILL"


@pytest.fixture
async def harness(monkeypatch):
    started_runs, budget, record_crash = queue.Queue(), ByteSemaphore(432 * MIB), AsyncMock()
    monkeypatch.setattr(process_pool, "ChildProcess", lambda *_: SimulatedProcess(started_runs))
    monkeypatch.setattr(
        process_pool, "MemoryGuard", lambda: SimpleNamespace(allows_new_process=True, watch_processes=len)
    )
    monkeypatch.setattr(process_pool, "_SUPERVISION_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr(process_pool.IsolationPool, "_record_crash", record_crash)
    pool = process_pool.IsolationPool(None, SimpleNamespace(shutdown_grace=1), None, budget, pytest.fail)

    def submit_execution(execution_id, token="first"):
        assert pool.try_submit(SimpleNamespace(id=execution_id, token=token, takeovers=3, fingerprint="graph"))

    async def wait_for_run(expected_id):
        execution_id, process = await asyncio.to_thread(started_runs.get, timeout=10)
        assert execution_id == expected_id
        return process

    yield SimpleNamespace(
        budget=budget, record_crash=record_crash, submit_execution=submit_execution, wait_for_run=wait_for_run
    )
    await pool.drain()
    assert budget.used_bytes == 0


async def wait_until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


async def test_a_blocked_parent_is_parked_so_that_its_queued_child_gets_a_process(harness, monkeypatch):
    monkeypatch.setattr(process_pool, "MAX_PROCESSES", 1)
    harness.submit_execution("parent")
    process = await harness.wait_for_run("parent")
    harness.submit_execution("child")
    process.is_blocked = True
    assert await harness.wait_for_run("child") is process


async def test_a_process_counts_in_the_budget_and_a_blocked_one_yields_its_memory(harness):
    harness.submit_execution("parent")
    process = await harness.wait_for_run("parent")
    process.private_bytes = 300 * MIB
    await wait_until(lambda: harness.budget.used_bytes == 300 * MIB)
    assert harness.budget.try_reserve(200 * MIB) is None
    process.is_blocked = True
    (await asyncio.wait_for(harness.budget.reserve(200 * MIB), 10)).release()


async def test_a_memory_kill_is_a_crash_only_in_a_run_that_has_the_whole_budget(harness):
    def kill_for_memory(process):
        process.is_out_of_memory = True
        process.kill(is_preempted=False)

    with await harness.budget.reserve(200 * MIB):
        harness.submit_execution("large")
        kill_for_memory(await harness.wait_for_run("large"))
        await wait_until(lambda: harness.budget.used_bytes == 200 * MIB)
        harness.submit_execution("large", "second")
        await wait_until(lambda: harness.budget.waiter_count)
        harness.record_crash.assert_not_called()
    process = await harness.wait_for_run("large")
    assert harness.budget.used_bytes == harness.budget.capacity
    kill_for_memory(process)
    await wait_until(lambda: harness.record_crash.called)


async def test_a_child_that_does_not_answer_gets_one_request_to_park(monkeypatch):
    monkeypatch.setattr("multiprocessing.forkserver.set_forkserver_preload", Mock())
    process = ChildProcess(pytest.fail, None)
    monkeypatch.setattr(process, "_receive_message", lambda _: process._connection.recv())
    with process._connection, process._child_connection as child_connection:
        run = asyncio.create_task(asyncio.to_thread(process.run_execution, "row"))
        try:
            assert await asyncio.to_thread(child_connection.recv) == "row"
            for _ in range(3):
                process.request_park()
            assert child_connection.recv() is ControlMessage.PARK
            assert not child_connection.poll()
            child_connection.send(ControlMessage.BLOCKED)
            await wait_until(lambda: process.request_park() or child_connection.poll())
        finally:
            child_connection.send(ControlMessage.FINISHED)
            await run

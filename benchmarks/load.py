"""The load generator. It validates every output, and its CPU time is included in each system's total."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import psutil

from benchmarks.standard import STEP_COUNT
from benchmarks.systems import RunningSystem

INPUT_BYTES = 1024

type FlowRunner = Callable[[aiohttp.ClientSession, RunningSystem], Awaitable[None]]
"""Runs one flow to its end, and raises an exception if its output is not the expected one."""


@dataclass(frozen=True)
class LoadSample:
    seconds: float
    latencies: list[float]
    cpu: dict[str, float]
    """CPU time in seconds, by process name."""

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def get_percentile(self, fraction: float) -> float:
        return sorted(self.latencies)[int(fraction * (len(self.latencies) - 1))]


async def run_standard_flow(
    session: aiohttp.ClientSession, system: RunningSystem, input_bytes: int = INPUT_BYTES
) -> None:
    order = {"id": os.urandom(8).hex(), "note": os.urandom(input_bytes // 2).hex()}
    request_body, headers = system.protocol.encode_input({"order": order}), system.protocol.build_headers(order["id"])
    async with session.post(system.url, data=request_body, headers=headers) as response:
        response_body = await response.read()
    receipt = system.protocol.decode_output(response_body).get("receipt", {}) if response.ok else {}
    if (receipt.get("order"), receipt.get("reviews")) != (order["id"], STEP_COUNT):
        raise RuntimeError(f"Unexpected response from {system.url}: {response.status} {response_body[:500]!r}")


async def measure_load(
    system: RunningSystem, in_flight: int, seconds: float, run_flow: FlowRunner = run_standard_flow
) -> LoadSample:
    """Keep `in_flight` concurrent flows running for `seconds`."""
    async with aiohttp.ClientSession(headers=system.headers, connector=aiohttp.TCPConnector(limit=0)) as session:
        return await measure_operations(system, [lambda: run_flow(session, system)] * in_flight, seconds)


async def measure_operations(
    system: RunningSystem, operations: Sequence[Callable[[], Awaitable[None]]], seconds: float
) -> LoadSample:
    """Repeat each of `operations` concurrently for `seconds`, then wait for the remaining ones to finish.

    The sample includes those remaining operations and the time that they take.
    """
    latencies: list[float] = []

    async def repeat_until(operation: Callable[[], Awaitable[None]], deadline: float) -> None:
        while (started_at := time.perf_counter()) < deadline:
            await operation()
            latencies.append(time.perf_counter() - started_at)

    cpu_before, generator_cpu, started_at = get_cpu_seconds(system), time.process_time(), time.perf_counter()
    await asyncio.gather(*(repeat_until(operation, started_at + seconds) for operation in operations))
    elapsed, generator_cpu = time.perf_counter() - started_at, time.process_time() - generator_cpu
    cpu_after = get_cpu_seconds(system)
    return LoadSample(
        elapsed, latencies, {name: cpu_after[name] - cpu_before[name] for name in cpu_after} | {"load": generator_cpu}
    )


def get_cpu_seconds(system: RunningSystem) -> dict[str, float]:
    return {name: _get_process_tree_cpu_seconds(pid) for name, pid in system.processes.items()}


def _get_process_tree_cpu_seconds(pid: int) -> float:
    root, total = psutil.Process(pid), 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total

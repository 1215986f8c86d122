"""The scenarios of `make bench-scale`. Each yields (size, metrics) rows, and `max_size` is its largest size."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any
from unittest import mock

import uvloop

from benchmarks.load import measure_load
from benchmarks.mesh.system import start_recibo
from benchmarks.scale.console import measure_console
from benchmarks.scale.deployment import Deployment, start_deployment
from benchmarks.scale.flows import TURN_SECONDS
from benchmarks.scale.idle_streams import measure_idle_streams
from benchmarks.scale.inbox import measure_inbox
from benchmarks.scale.interfaces.request_latency import measure_interfaces
from benchmarks.standard import STEP_COUNT
from recibo_testing.fake_provider.server import Provider

type Rows = Iterator[tuple[int, dict[str, float]]]
WARM_UP_REQUESTS = 10
_COUNT_UNFINISHED = "select count(*) from recibo.executions where status <> 'completed'"


def _measure_median_seconds(operation: Callable[[], object], repetitions: int = 1) -> float:
    durations = []
    for _ in range(repetitions):
        started_at = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - started_at)
    return median(durations)


def _measure_unloaded_p50(deployment: Deployment) -> float:
    return uvloop.run(measure_load(deployment.system, 1, 8)).get_percentile(0.5) * 1000


def _run_standard_flow(deployment: Deployment, size: int) -> None:
    output = deployment.client.run("standard", {"order": {"id": "a", "note": os.urandom(size // 2).hex()}})
    assert output["receipt"]["reviews"] == STEP_COUNT


def measure_parked_executions(max_size: int) -> Rows:
    with start_deployment() as deployment:
        uvloop.run(measure_load(deployment.system, 64, 3))
        current_size = 0
        for size in (0, max_size // 10, max_size):
            deployment.start_executions("park", size - current_size, {})
            current_size = size
            deployment.wait_until(
                "select not exists (select from recibo.executions where runnable or owner is not null)"
            )
            deployment.wait_until("select not exists (select from recibo.calls where due_at < now())")
            assert deployment.fetch_value(_COUNT_UNFINISHED) == size
            deployment.vacuum_and_checkpoint()
            metrics = {
                "services, MiB": deployment.get_rss_mib(),
                "idle, % of a core": deployment.measure_idle_cpu() * 100,
            }
            yield size, metrics | {"p50 unloaded, ms": _measure_unloaded_p50(deployment)}


def _measure_large_execution(flow: str, max_size: int) -> Rows:
    def run_flow(size: int) -> None:
        assert deployment.client.run(flow, {"size": size})["done"] == size

    with start_deployment() as deployment:
        run_flow(100)
        for size in (max_size // 10, max_size):
            bytes_before = deployment.get_database_bytes()
            elapsed = _measure_median_seconds(partial(run_flow, size))
            yield (
                size,
                {
                    "s": elapsed,
                    "ms each": elapsed / size * 1000,
                    "KB stored each": (deployment.get_database_bytes() - bytes_before) / size / 1000,
                },
            )


def measure_in_flight_executions(max_size: int) -> Rows:
    """Measure the orchestrator's peak memory with many running executions.

    Each execution makes enough sequential slow calls that all the executions overlap.
    """
    count_owned = "select count(*) from recibo.executions where owner is not null"
    with start_deployment() as deployment:
        for size in (max_size // 10, max_size):
            deployment.start_executions("slow", size, {"size": 6})
            peak_owned, peak_rss_mib = 0, 0.0
            while deployment.fetch_value(_COUNT_UNFINISHED):
                peak_owned = max(peak_owned, deployment.fetch_value(count_owned))
                peak_rss_mib = max(peak_rss_mib, deployment.get_rss_mib("orchestrator"))
                time.sleep(0.5)
            yield size, {"peak in memory": peak_owned, "orchestrator, MiB": peak_rss_mib}


def measure_latency_during_batch(max_size: int) -> Rows:
    """Measure the p95 latency of a flow with one 100 ms call, while a batch of that flow competes for 16 slots."""

    def measure_p95() -> float:
        durations = [_measure_median_seconds(partial(deployment.client.run, "brief", {})) for _ in range(60)]
        return quantiles(durations, n=20)[-1] * 1000

    with start_deployment() as deployment:
        yield 0, {"p95, ms": measure_p95()}
        for size in (max_size // 10, max_size):
            deployment.start_executions("brief", size, {}, priority=-10)
            yield size, {"p95, ms": measure_p95(), "still waiting": deployment.fetch_value(_COUNT_UNFINISHED)}


def measure_finished_executions(max_size: int) -> Rows:
    """Measure throughput and list latency with many finished executions, which are copies of one real execution."""
    with start_deployment() as deployment:
        uvloop.run(measure_load(deployment.system, 64, 3))
        client, current_size = deployment.client, 0
        original_id = client.executions(limit=1).items[0].execution_id
        list_queries: list[Callable[[], object]] = [
            client.executions,
            *(partial(client.executions, status=status) for status in ("completed", "failed", "needs_attention")),
            *(partial(client.executions, flow=flow) for flow in ("standard", "park")),
            *(partial(client.executions, status="completed", version=version) for version in ("1", "0")),
            partial(client.executions, conversation_id=original_id),
            partial(client.calls, original_id),
            client.questions,
        ]
        for size in (0, max_size // 10, max_size):
            if size:
                deployment.copy_execution(original_id, range(current_size, size))
            current_size = size
            deployment.vacuum_and_checkpoint()
            rate = median(uvloop.run(measure_load(deployment.system, 64, 6)).rate for _ in range(3))
            slowest = max(_measure_median_seconds(query, 9) for query in list_queries)
            yield (
                size,
                {
                    "flows/s": rate,
                    "slowest list, ms": slowest * 1000,
                    "database, GB": deployment.get_database_bytes() / 1e9,
                },
            )


def measure_payload_size(max_size: int) -> Rows:
    with start_deployment() as deployment:
        for size in (max_size // 10_000, max_size // 100, max_size // 10, max_size):
            elapsed = _measure_median_seconds(partial(_run_standard_flow, deployment, size), 5)
            yield size, {"ms": elapsed * 1000, "ms per MB": elapsed / size * 1e9}


def measure_deliberation_round(repetitions: int) -> Rows:
    """Measure the duration of one deliberation round.

    A round of five participants has 26 turns. The flow has three rounds, and one more turn for the document.
    """
    with start_deployment("round/recibo.yaml") as deployment:
        run_flow = partial(deployment.client.run, "deliberation", {})
        assert run_flow()["output"]["rounds"] == 3
        round_seconds = (_measure_median_seconds(run_flow, repetitions) - TURN_SECONDS) / 3
        yield 5, {"a round, s": round_seconds, "in turn durations": round_seconds / TURN_SECONDS}


def measure_first_token(repetitions: int) -> Rows:
    """Measure a ReAct agent's time to first token, in the first and the second turn of a conversation."""
    input = {"messages": [{"role": "user", "content": "Hello?"}]}

    async def time_direct_requests() -> list[float]:
        from benchmarks.scale.chat.agent import graph

        async def time_direct_request() -> float:
            started_at = time.perf_counter()
            parts: Any = graph.astream(input, stream_mode="messages")  # type: ignore[call-overload]
            return min([time.perf_counter() async for chunk, _ in parts if chunk.text]) - started_at

        return [await time_direct_request() for _ in range(WARM_UP_REQUESTS + repetitions)][WARM_UP_REQUESTS:]

    def time_streamed_request(conversation: str) -> float:
        started_at = time.perf_counter()
        frames = deployment.client.stream("chat", input, conversation_id=conversation)
        return min(time.perf_counter() for frame in frames if frame.type == "token") - started_at

    with Provider(lambda _: "Hello.") as provider, mock.patch.dict(os.environ, BENCH_PROVIDER_URL=provider.base_url):
        direct_p50 = median(uvloop.run(time_direct_requests())) * 1000
        with start_deployment("chat/recibo.yaml") as deployment:
            turns = [
                (time_streamed_request(f"c{index}"), time_streamed_request(f"c{index}"))
                for index in range(WARM_UP_REQUESTS + repetitions)
            ][WARM_UP_REQUESTS:]
    for turn, durations in enumerate(zip(*turns, strict=True), 1):
        p50 = median(durations) * 1000
        yield turn, {"direct, ms": direct_p50, "streamed, ms": p50, "added, ms": p50 - direct_p50}


def measure_startup(repetitions: int) -> Rows:
    def time_python_command(*arguments: str) -> float:
        return _measure_median_seconds(
            partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), repetitions
        )

    startup_durations = []
    with tempfile.TemporaryDirectory() as directory:
        for _ in range(1 + repetitions):
            started_at = time.perf_counter()
            with start_recibo(Path(directory)):
                startup_durations.append(time.perf_counter() - started_at)
    metrics = {
        "--help, s": time_python_command("-m", "recibo_cli", "--help"),
        "import, s": time_python_command("-c", "import recibo"),
    }
    yield repetitions, metrics | {"warm dev, s": median(startup_durations[1:])}


SCENARIOS: dict[str, tuple[Callable[[int], Rows], int]] = {
    "parked": (measure_parked_executions, 100_000),
    "fan-out": (partial(_measure_large_execution, "fan-out"), 10_000),
    "keyed": (partial(_measure_large_execution, "keyed"), 10_000),
    "steps": (partial(_measure_large_execution, "steps"), 1_000),
    "in-flight": (measure_in_flight_executions, 10_000),
    "batch": (measure_latency_during_batch, 20_000),
    "finished": (measure_finished_executions, 1_000_000),
    "payload": (measure_payload_size, 10_000_000),
    "round": (measure_deliberation_round, 5),
    "token": (measure_first_token, 100),
    "idle-sse": (partial(measure_idle_streams, "events"), 10_000),
    "idle-token": (partial(measure_idle_streams, "stream"), 10_000),
    "idle-a2a": (partial(measure_idle_streams, "a2a"), 10_000),
    "interfaces": (measure_interfaces, 1_000_000),
    "console": (measure_console, 100_000),
    "inbox": (measure_inbox, 100_000),
    "inbox-encrypted": (partial(measure_inbox, is_encrypted=True), 100_000),
    "starts": (measure_startup, 3),
}

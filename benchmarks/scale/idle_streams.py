"""The cost of idle streams on one API replica. Each stream follows its own parked execution."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from statistics import median

import aiohttp
import uvloop

from benchmarks.load import get_cpu_seconds
from benchmarks.scale.deployment import Deployment, start_deployment
from recibo_platform.runtime.file_limit import raise_open_file_limit

MEASUREMENT_SECONDS = 10
"""A multiple of the keep-alive interval, so that a measurement includes the same number of them for each stream."""
_SETTLING_SECONDS = 12
"""An idle PostgreSQL connection reports its transactions up to 10 seconds late."""
_LATENCY_SAMPLES = 10
_COUNT_TRANSACTIONS = "select xact_commit + xact_rollback from pg_stat_database where datname = current_database()"
_INSERT_EVENT = """
    with numbered as (update recibo.executions set events = events + 1 where id = %s returning id, events)
    insert into recibo.events (execution_id, number, type, detail)
    select id, events, 'call.progress', '{"message": "latency-sample"}' from numbered"""


def measure_idle_streams(kind: str, max_size: int) -> Iterator[tuple[int, dict[str, float]]]:
    """Yield the metrics of the streams of `kind`, which is "events", "stream" or "a2a"."""
    raise_open_file_limit()
    with start_deployment("interfaces/recibo.yaml") as deployment:
        execution_id = deployment.client.start("asking", {"order": "Go on?"}).execution_id
        deployment.wait_until("select not exists (select from recibo.executions where runnable or owner is not null)")
        deployment.database.execute("update recibo.executions set request_key = null")  # A copy would duplicate it.
        deployment.copy_execution(execution_id, range(max_size))
        deployment.vacuum_and_checkpoint()
        for size in (0, max_size // 50, max_size):
            yield size, uvloop.run(_measure_streams(deployment, kind, [f"{number:028x}" for number in range(size)]))


async def _measure_streams(deployment: Deployment, kind: str, execution_ids: list[str]) -> dict[str, float]:
    base_url = deployment.system.url.partition("/v1/")[0] + "/v1"
    headers = {"Authorization": f"Bearer {deployment.token}", "A2A-Version": "1.0"}
    semaphore = asyncio.Semaphore(32)

    async def open_stream(execution_id: str) -> aiohttp.ClientResponse:
        subscription = {"jsonrpc": "2.0", "id": 1, "method": "SubscribeToTask", "params": {"id": execution_id}}
        async with semaphore:
            response = await (
                session.post(f"{base_url}/a2a/asking", json=subscription)
                if kind == "a2a"
                else session.get(f"{base_url}/executions/{execution_id}/{kind}")
            )
            assert response.content_type == "text/event-stream", await response.text()
            await response.content.readany()
            return response

    async with aiohttp.ClientSession(
        headers=headers, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
    ) as session:
        with contextlib.ExitStack() as stack:
            responses = await asyncio.gather(*map(open_stream, execution_ids))
            for response in responses:
                stack.callback(response.close)
            await asyncio.sleep(_SETTLING_SECONDS)
            metrics = await _measure_resource_use(deployment)
            assert not any(response.content.is_eof() for response in responses), "A stream has ended."
            # An A2A task that waits for an answer reports no progress messages.
            if responses and kind != "a2a":
                samples = zip(execution_ids[:_LATENCY_SAMPLES], responses, strict=False)
                latencies = await asyncio.gather(
                    *(
                        _measure_event_latency(deployment, execution_id, response, index / _LATENCY_SAMPLES)
                        for index, (execution_id, response) in enumerate(samples)
                    )
                )
                metrics |= {"event p50, ms": median(latencies) * 1000, "max, ms": max(latencies) * 1000}
            return metrics


async def _measure_resource_use(deployment: Deployment) -> dict[str, float]:
    transactions_before, cpu_before = deployment.fetch_value(_COUNT_TRANSACTIONS), get_cpu_seconds(deployment.system)
    await asyncio.sleep(MEASUREMENT_SECONDS)
    transactions_after, cpu_after = deployment.fetch_value(_COUNT_TRANSACTIONS), get_cpu_seconds(deployment.system)
    return {
        "transactions/s": (transactions_after - transactions_before) / MEASUREMENT_SECONDS,
        **{
            f"{name} CPU, %": 100 * (cpu_after[name] - cpu_before[name]) / MEASUREMENT_SECONDS
            for name in ("api", "postgres")
        },
        "api RSS, MiB": deployment.get_rss_mib("api"),
    }


async def _measure_event_latency(
    deployment: Deployment, execution_id: str, response: aiohttp.ClientResponse, delay_seconds: float
) -> float:
    await asyncio.sleep(delay_seconds)
    deployment.database.execute(_INSERT_EVENT, (execution_id,))
    inserted_at = time.perf_counter()
    while b"latency-sample" not in (line := await response.content.readline()):
        assert line, "The stream ended before the event."
    latency_seconds = time.perf_counter() - inserted_at
    deployment.database.execute(
        "delete from recibo.events where execution_id = %s and type = 'call.progress'", (execution_id,)
    )
    return latency_seconds

"""`make bench-gateway`: alternate direct requests with requests through the gateway, and validate every response."""

import argparse
import asyncio
import itertools
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import aiohttp
import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks.gateway.deployment import APIS, FLOWS, PROVIDERS, GatewayDeployment, PostRequest, start_deployment
from benchmarks.gateway.provider import BLOCK_PROMPT, FIRST_CHUNK, LAST_CHUNK, UNBLOCK_PROMPT

PROMPT_BYTES = 2048
WARM_UP_REQUESTS = 30
STREAM_OPEN_TIMEOUT_SECONDS = 60


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-gateway ARGS=", description=__doc__)
    parser.add_argument("--providers", nargs="+", choices=PROVIDERS, default=list(PROVIDERS))
    parser.add_argument("--requests", type=int, default=300, help="requests per measurement")
    parser.add_argument("--streams", type=int, default=500, help="number of concurrent streams")
    options = parser.parse_args()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (max(soft_limit, min(2 * options.streams + 256, hard_limit)), hard_limit)
    )
    with tempfile.TemporaryDirectory() as directory, start_deployment(Path(directory)) as deployment:
        uvloop.run(_run_benchmark(deployment, options.providers, options.requests, options.streams))


async def _run_benchmark(
    deployment: GatewayDeployment, providers: list[str], request_count: int, stream_count: int
) -> None:
    table = Table("Provider", "API", "Budget", "Time to", "Direct", "Gateway", "Added", "Gateway's CPU per request")
    table.title = f"p50 of {request_count}, sequential, journal on, {os.cpu_count()} cores"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        cases = list(itertools.product(providers, APIS, FLOWS, (False, True)))
        for provider_name, api, flow, stream in cases:
            await _compare_latency(session, deployment, provider_name, api, flow, stream, WARM_UP_REQUESTS)
            direct, proxied, cpu = await _compare_latency(
                session, deployment, provider_name, api, flow, stream, request_count
            )
            cells = [f"{seconds * 1000:.2f} ms" for seconds in (direct, proxied, proxied - direct, cpu)]
            table.add_row(
                provider_name, api, "yes" if FLOWS[flow] else "no", "first token" if stream else "response", *cells
            )
        stream_summary = await _measure_concurrent_streams(session, deployment, stream_count)
    sent_count = len(cases) * (WARM_UP_REQUESTS + request_count) + stream_count
    if (recorded_count := deployment.count_recorded_requests()) != sent_count:
        raise RuntimeError(f"The gateway recorded {recorded_count} of {sent_count} requests.")
    Console(width=120).print(table, stream_summary, sep="\n", highlight=False)


async def _compare_latency(
    session: aiohttp.ClientSession,
    deployment: GatewayDeployment,
    provider_name: str,
    api: str,
    flow: str,
    stream: bool,
    request_count: int,
) -> tuple[float, float, float]:
    """Return the median direct latency, the median gateway latency and the gateway's CPU per request, in seconds."""
    direct, proxied, cpu_before = [], [], _get_gateway_cpu_seconds(deployment)
    for _ in range(request_count):
        text = os.urandom(PROMPT_BYTES // 2).hex()
        direct.append(await _time_request(session, deployment.build_direct_request(provider_name, api, text, stream)))
        proxied.append(
            await _time_request(session, deployment.build_gateway_request(flow, provider_name, api, text, stream))
        )
    return median(direct), median(proxied), (_get_gateway_cpu_seconds(deployment) - cpu_before) / request_count


async def _measure_concurrent_streams(
    session: aiohttp.ClientSession, deployment: GatewayDeployment, stream_count: int
) -> str:
    """Keep `stream_count` streams open concurrently, and return a summary of the gateway's resource usage.

    The provider blocks every stream until all the streams have delivered their first token.
    """
    request, opened = (
        deployment.build_gateway_request("unlimited", "openai", APIS[0], BLOCK_PROMPT, True),
        asyncio.Semaphore(0),
    )
    idle_rss = deployment.gateway.memory_info().rss
    cpu_before = _get_gateway_cpu_seconds(deployment)
    started_at = time.perf_counter()
    async with asyncio.TaskGroup() as tasks, asyncio.timeout(STREAM_OPEN_TIMEOUT_SECONDS):
        for _ in range(stream_count):
            tasks.create_task(_time_request(session, request, opened.release))
        for _ in range(stream_count):
            await opened.acquire()
        open_seconds, peak_rss = time.perf_counter() - started_at, deployment.gateway.memory_info().rss
        await _time_request(session, deployment.build_direct_request("openai", APIS[0], UNBLOCK_PROMPT, False))
    cpu = (_get_gateway_cpu_seconds(deployment) - cpu_before) / stream_count
    return (
        f"One replica served {stream_count} concurrent streams to completion. They opened in {open_seconds:.2f} s, "
        f"raised its RSS from {idle_rss / 2**20:.0f} to {peak_rss / 2**20:.0f} MiB, "
        f"and used {cpu * 1000:.2f} ms of CPU each."
    )


async def _time_request(
    session: aiohttp.ClientSession, request: PostRequest, on_first_token: Callable[[], None] = lambda: None
) -> float:
    """Send `request`, validate the response and return the time to the first token in seconds.

    A non-streaming response delivers its first token together with the rest of the body.
    """
    body, elapsed, started_at = b"", None, time.perf_counter()
    async with session.post(request.url, json=request.body, headers=request.headers) as response:
        async for chunk in response.content.iter_any():
            body += chunk
            if elapsed is None and FIRST_CHUNK.encode() in body:
                elapsed = time.perf_counter() - started_at
                on_first_token()
    if elapsed is None or LAST_CHUNK.encode() not in body or b'"error":{' in body.replace(b" ", b""):
        raise RuntimeError(f"Unexpected response from {request.url}: {response.status} {body[-500:]!r}")
    return elapsed


def _get_gateway_cpu_seconds(deployment: GatewayDeployment) -> float:
    return sum(deployment.gateway.cpu_times()[:2])


main()

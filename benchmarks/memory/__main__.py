"""Runs large inputs through a flow with one call, and prints each service's peak RSS: `python -m benchmarks.memory`.

Every service gets RECIBO_MEMORY_LIMIT. A service whose peak RSS exceeds that limit is killed, as a container would be.
The run then fails, as it does if an execution does not complete.
"""

import argparse
import asyncio
import base64
import os
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp
import psycopg
import uvloop

from benchmarks.mesh.system import start_recibo
from benchmarks.scale.deployment import INFRASTRUCTURE_SERVERS
from benchmarks.systems import RunningSystem
from recibo_cli.dev_server.runtime.state_files import find_status
from recibo_contracts.limits import MIB

_BODY_PART_BYTES = MIB
_STATUS_QUERY = "select coalesce(attention ->> 'reason', status) from recibo.executions"


def get_peak_rss(pid: int) -> int:
    """Return the highest resident set size of the process `pid`, in bytes."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def build_document(content: str, size: int) -> bytes:
    """Return about `size` bytes of JSON. Random data is incompressible."""
    if content == "objects":
        return b"[%s]" % b",".join(b'{"id":"%s"}' % os.urandom(4).hex().encode() for _ in range(size // 18))
    prefix = "\N{PAGE FACING UP}" if content == "emoji" else ""
    return b'"%s%s"' % (prefix.encode(), base64.b64encode(os.urandom(size * 3 // 4)))


async def enforce_limit(pids: dict[str, int], peaks: dict[str, int], limit_bytes: int) -> None:
    """Update `peaks` until a service exceeds `limit_bytes`, and kill that service."""
    while True:
        for name, pid in pids.items():
            peaks[name] = get_peak_rss(pid)
            if peaks[name] > limit_bytes:
                return os.kill(pid, signal.SIGKILL)
        await asyncio.sleep(0.05)


async def start_executions(system: RunningSystem, execution_count: int, document: bytes) -> None:
    """Send all start requests at once, and repeat each one that gets 408, 429 or 503."""
    # Each execution has its own conversation, so equal inputs share no storage.
    body = b'{"input":{"document":%s}}' % document
    headers = {
        "Authorization": system.headers["Authorization"],
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
    }

    async def iterate_body() -> AsyncIterator[bytes]:
        for offset in range(0, len(body), _BODY_PART_BYTES):
            yield body[offset : offset + _BODY_PART_BYTES]

    async def start_execution(session: aiohttp.ClientSession, index: int) -> None:
        while True:
            request_headers = headers | {"Idempotency-Key": str(index)}
            async with session.post(system.url, data=iterate_body(), headers=request_headers) as response:
                if response.ok:
                    return
                if response.status not in (408, 429, 503):
                    raise RuntimeError(f"A start got status {response.status}: {await response.text()}")
            await asyncio.sleep(float(response.headers.get("Retry-After", 1)))

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        await asyncio.gather(*(start_execution(session, index) for index in range(execution_count)))


async def run_executions(system: RunningSystem, postgres_url: str, count: int, document: bytes) -> Counter[str]:
    """Wait until no execution is queued or running, and count them by status or by their reason for attention."""
    await start_executions(system, count, document)
    async with await psycopg.AsyncConnection.connect(postgres_url, autocommit=True) as database:
        while True:
            outcomes = Counter(row[0] for row in await (await database.execute(_STATUS_QUERY)).fetchall())
            if not outcomes.keys() & {"queued", "running"}:
                return outcomes
            await asyncio.sleep(0.5)


async def measure_peaks(
    system: RunningSystem, postgres_url: str, count: int, document: bytes, limit_bytes: int
) -> tuple[Counter[str], dict[str, int]]:
    """Return the outcomes and each service's peak RSS. There are no outcomes if a service was killed."""
    pids = {name: pid for name, pid in system.processes.items() if name not in INFRASTRUCTURE_SERVERS}
    peaks: dict[str, int] = {}
    workload = asyncio.create_task(run_executions(system, postgres_url, count, document))
    enforcer = asyncio.create_task(enforce_limit(pids, peaks, limit_bytes))
    await asyncio.wait([workload, enforcer], return_when=asyncio.FIRST_COMPLETED)
    if enforcer.done():
        enforcer.result()
        return Counter(), peaks
    return workload.result(), {name: get_peak_rss(pid) for name, pid in pids.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--inputs", type=int, default=20, help="the number of concurrent executions (default: 20)")
    parser.add_argument("--input-mb", type=float, default=30, help="the size of each input (default: 30)")
    parser.add_argument("--limit-mib", type=int, default=1024, help="each service's limit (default: 1024)")
    parser.add_argument(
        "--content",
        choices=["ascii", "emoji", "objects"],
        default="ascii",
        help="ASCII text (default), text with one emoji, which quadruples its memory, or a list of small objects",
    )
    arguments = parser.parse_args()
    document = build_document(arguments.content, int(arguments.input_mb * 1e6))
    limit_bytes, workspace = arguments.limit_mib * MIB, Path(__file__).with_name("recibo.yaml")
    with (
        tempfile.TemporaryDirectory() as directory,
        start_recibo(Path(directory), {"RECIBO_MEMORY_LIMIT": str(limit_bytes)}, workspace) as system,
    ):
        status, start_time = find_status(Path(directory)), time.monotonic()
        assert status is not None
        outcomes, peaks = uvloop.run(
            measure_peaks(system, status.postgres_url, arguments.inputs, document, limit_bytes)
        )
        print(f"{arguments.inputs} inputs of {arguments.input_mb:g} MB in {time.monotonic() - start_time:.0f} s")
        print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    for name, peak_bytes in peaks.items():
        print(f"{name}: {peak_bytes / MIB:.0f} MiB")
    if services_over_limit := [name for name, peak_bytes in peaks.items() if peak_bytes > limit_bytes]:
        sys.exit(f"The peak RSS of {', '.join(services_over_limit)} exceeded {arguments.limit_mib} MiB.")
    if outcomes["completed"] != arguments.inputs:
        sys.exit(f"Only {outcomes['completed']} of {arguments.inputs} executions completed.")


if __name__ == "__main__":
    main()

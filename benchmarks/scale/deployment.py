"""Starts a new dev mesh, and reads measurements from its processes and its database."""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import psycopg
import uvloop

from benchmarks.execution_copies import copy_execution
from benchmarks.load import get_cpu_seconds
from benchmarks.mesh.system import start_recibo
from benchmarks.systems import RunningSystem
from recibo import Client
from recibo_cli.dev_server.runtime.state_files import find_status
from recibo_contracts.limits import MIB

INFRASTRUCTURE_SERVERS = ("postgres", "nats", "redis")


class Deployment:
    def __init__(self, system: RunningSystem, client: Client, database: psycopg.Connection[Any]) -> None:
        self.system = system
        self.token = system.headers["Authorization"].removeprefix("Bearer ")
        self.client = client
        self.database = database

    def fetch_value(self, query: str) -> Any:
        return self.database.execute(query.encode()).fetchall()[0][0]

    def wait_until(self, query: str, poll_seconds: float = 0.25) -> None:
        while not self.fetch_value(query):
            time.sleep(poll_seconds)

    def get_database_bytes(self) -> int:
        return int(self.fetch_value("select pg_database_size(current_database())"))

    def get_rss_mib(self, *names: str) -> float:
        """Return the total RSS of the processes in `names`, in MiB. The default is every Recibo service."""
        process_names = names or self.system.processes.keys() - set(INFRASTRUCTURE_SERVERS)
        return sum(psutil.Process(self.system.processes[name]).memory_info().rss for name in process_names) / MIB

    def measure_idle_cpu(self, seconds: float = 20) -> float:
        """Return the fraction of one core that all the processes use over `seconds`."""
        cpu_before = sum(get_cpu_seconds(self.system).values())
        time.sleep(seconds)
        return (sum(get_cpu_seconds(self.system).values()) - cpu_before) / seconds

    def start_executions(self, flow: str, count: int, input: dict[str, int], priority: int = 0) -> None:
        url = self.system.url.replace("/standard/", f"/{flow}/")
        remaining = iter(range(count))

        async def start_remaining(session: aiohttp.ClientSession) -> None:
            for _ in remaining:
                async with session.post(url, json={"input": input, "priority": priority}) as response:
                    response.raise_for_status()

        async def start_concurrently() -> None:
            async with aiohttp.ClientSession(
                headers={"Authorization": self.system.headers["Authorization"]}
            ) as session:
                await asyncio.gather(*(start_remaining(session) for _ in range(32)))

        uvloop.run(start_concurrently())

    def copy_execution(self, execution_id: str, numbers: range) -> None:
        copy_execution(self.database, execution_id, numbers)

    def vacuum_and_checkpoint(self) -> None:
        """Run the maintenance that PostgreSQL would otherwise run in the background after a bulk write."""
        self.database.execute("vacuum analyze")
        self.database.execute("checkpoint")


@contextmanager
def start_deployment(workspace: str | Path = "recibo.yaml", env: dict[str, str] | None = None) -> Iterator[Deployment]:
    with (
        tempfile.TemporaryDirectory() as directory,
        start_recibo(Path(directory), env, Path(__file__).parent / workspace) as system,
    ):
        status = find_status(Path(directory))
        assert status is not None
        with (
            Client(status.api_url, status.token) as client,
            psycopg.connect(status.postgres_url, autocommit=True) as database,
        ):
            yield Deployment(system, client, database)

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.systems import ModuleProcess, RunningSystem, get_pids, run_processes
from recibo_cli.dev_server.infrastructure.postgres import Postgres


@contextmanager
def start_with_queue_worker(directory: Path) -> Iterator[RunningSystem]:
    with Postgres(directory / "postgres") as postgres:
        env = {"POSTGRES_URL": postgres.url}
        worker, server = (
            ModuleProcess(directory, "dbos.worker", env),
            ModuleProcess(directory, "dbos.queued", env, serves_http=True),
        )
        with run_processes(worker, server):
            yield RunningSystem(server.url, get_pids(postgres, worker, server))


@contextmanager
def start_with_local_steps(directory: Path) -> Iterator[RunningSystem]:
    with (
        Postgres(directory / "postgres") as postgres,
        ModuleProcess(directory, "dbos.local", {"POSTGRES_URL": postgres.url}, serves_http=True) as server,
    ):
        yield RunningSystem(server.url, get_pids(postgres, server))

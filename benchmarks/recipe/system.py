from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.systems import ModuleProcess, RunningSystem, get_pids, run_processes
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Nats


@contextmanager
def start_recipe(directory: Path) -> Iterator[RunningSystem]:
    with Postgres(directory / "postgres") as postgres, Nats(directory / "nats") as nats:
        env = {"POSTGRES_URL": postgres.url, "NATS_URL": nats.url}
        worker, server = (
            ModuleProcess(directory, "recipe.worker", env),
            ModuleProcess(directory, "recipe.server", env, serves_http=True),
        )
        with run_processes(worker, server):
            yield RunningSystem(server.url, get_pids(postgres, nats, worker, server))

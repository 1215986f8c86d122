"""Starts each compared server. The `url` of a running system is the root of its Agent Server API."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.aegra.system import AegraServer
from benchmarks.agent_server.graph import GRAPH_NAME
from benchmarks.mesh.system import start_recibo
from benchmarks.systems import RunningSystem, get_pids, run_processes
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Redis


@contextmanager
def start_recibo_server(directory: Path) -> Iterator[RunningSystem]:
    with start_recibo(directory, workspace=Path(__file__).with_name("recibo.yaml")) as system:
        headers = {"Authorization": system.headers["Authorization"]}
        yield replace(system, url=system.url.partition("/v1/")[0], headers=headers)


@contextmanager
def start_aegra_server(directory: Path, *, has_broker: bool) -> Iterator[RunningSystem]:
    """Without the Redis broker, Aegra runs a graph in the request's process, and doesn't recover it after a crash."""
    postgres, redis = Postgres(directory / "postgres"), Redis(directory / "redis")
    with run_processes(redis, postgres):
        env = {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url, "REDIS_BROKER_ENABLED": str(has_broker).lower()}
        server = AegraServer(directory / "aegra", env, {GRAPH_NAME: Path(__file__).with_name("aegra_graph.py")})
        with run_processes(server):
            yield RunningSystem(server.url, get_pids(postgres, redis, server))


SERVERS: dict[str, Callable[[Path], AbstractContextManager[RunningSystem]]] = {
    "recibo": start_recibo_server,
    "aegra": partial(start_aegra_server, has_broker=True),
    "aegra-no-recovery": partial(start_aegra_server, has_broker=False),
}

"""Starts each system with the bank's orders, and kills and restarts it."""

import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.aegra.protocol import GRAPH_NAME
from benchmarks.aegra.system import AegraServer
from benchmarks.crashes.bank import Bank
from benchmarks.mesh.system import build_mesh_environment
from benchmarks.restate.system import EndpointProcess, RestateServer
from benchmarks.systems import ModuleProcess, run_processes
from benchmarks.temporal.system import TemporalServer
from recibo import Client
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Redis
from recibo_cli.dev_server.mesh import DevMesh
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess

RECIBO_APPLICATION = ("orchestrator", "prepare", "pay", "confirm")
RECIBO_SERVERS = ("ledger", "api")


class Deployment(NamedTuple):
    keep_killed: Callable[[bool], AbstractContextManager[object]]
    """Sends SIGKILL to the processes that run the application's code, and restarts them when the context exits.

    With a true argument, it does so to the system's own servers too. PostgreSQL, NATS and Redis keep running.
    """
    list_stopped_orders: Callable[[], Collection[str]] = tuple
    """Returns the orders that the system itself has stopped for an operator."""


@contextmanager
def _keep_killed(application: ManagedProcess, server: ManagedProcess | None, kills_servers: bool) -> Iterator[None]:
    processes = [server, application] if server and kills_servers else [application]
    for process in processes:
        process.kill()
    yield
    for process in processes:
        process.start()


@contextmanager
def start_recibo(directory: Path, bank: Bank) -> Iterator[Deployment]:
    shutil.copy(Path(__file__).with_name("recibo.yaml"), directory)
    with (
        DevMesh(directory, env=build_mesh_environment() | {"BANK_URL": bank.url}, tracing=False) as mesh,
        Client(mesh.status.api_url, mesh.status.token) as client,
    ):

        @contextmanager
        def keep_killed(kills_servers: bool) -> Iterator[None]:
            with ExitStack() as stack:
                for name in (*(RECIBO_SERVERS if kills_servers else ()), *RECIBO_APPLICATION):
                    stack.enter_context(mesh.keep_stopped(name, kill=True))
                yield
            mesh.wait_until_ready()

        def list_stopped_orders() -> list[str]:
            calls = client.search_calls(state="in_doubt", limit=1000).items
            return [orders_by_execution[call.execution_id] for call in calls]

        orders_by_execution = {client.start("order", order).execution_id: order for order in bank.crash_points_by_order}
        yield Deployment(keep_killed, list_stopped_orders)


@contextmanager
def start_library(module: str, directory: Path, bank: Bank) -> Iterator[Deployment]:
    with (
        Postgres(directory / "postgres") as postgres,
        ModuleProcess(directory, module, {"POSTGRES_URL": postgres.url, "BANK_URL": bank.url}) as application,
    ):
        yield Deployment(partial(_keep_killed, application, None))


@contextmanager
def start_aegra(directory: Path, bank: Bank) -> Iterator[Deployment]:
    postgres, redis = Postgres(directory / "postgres"), Redis(directory / "redis")
    with run_processes(redis, postgres):
        env = {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url, "BANK_URL": bank.url}
        with (
            AegraServer(directory / "aegra", env, {GRAPH_NAME: Path(__file__).with_name("graph.py")}) as server,
            httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client,
        ):
            for order in bank.crash_points_by_order:
                thread_id = client.post("/threads", json={}).raise_for_status().json()["thread_id"]
                run = {"assistant_id": GRAPH_NAME, "input": {"order": order}, "durability": "sync"}
                client.post(f"/threads/{thread_id}/runs", json=run).raise_for_status()
            yield Deployment(partial(_keep_killed, server, None))


@contextmanager
def start_restate(max_attempts: int, directory: Path, bank: Bank) -> Iterator[Deployment]:
    env = {"BANK_URL": bank.url, "MAX_ATTEMPTS": str(max_attempts)}
    endpoint, server = EndpointProcess(directory, "crashes.restate_app", env), RestateServer(directory / "restate")
    with run_processes(endpoint, server):
        server.register_endpoint(endpoint)
        for order in bank.crash_points_by_order:
            httpx.post(f"{server.url}/orders/process_order/send", json=order, trust_env=False).raise_for_status()
        yield Deployment(partial(_keep_killed, endpoint, server))


@contextmanager
def start_temporal(max_attempts: int, directory: Path, bank: Bank) -> Iterator[Deployment]:
    with TemporalServer(directory / "temporal") as server:
        env = {"TEMPORAL_ADDRESS": server.url, "BANK_URL": bank.url, "MAX_ATTEMPTS": str(max_attempts)}
        with ModuleProcess(directory, "crashes.temporal_app", env) as worker:
            yield Deployment(partial(_keep_killed, worker, server))


type DeploymentFactory = Callable[[Path, Bank], AbstractContextManager[Deployment]]

DEPLOYMENTS: dict[str, tuple[str, DeploymentFactory]] = {
    "recibo": ("Recibo", start_recibo),
    "langgraph": ("Plain LangGraph", partial(start_library, "crashes.langgraph_app")),
    "aegra": ("Aegra", start_aegra),
    "dbos": ("DBOS", partial(start_library, "crashes.dbos_app")),
    "restate": ("Restate", partial(start_restate, 0)),
    "restate-once": ("Restate, `max_attempts=1`", partial(start_restate, 1)),
    "temporal": ("Temporal", partial(start_temporal, 0)),
    "temporal-once": ("Temporal, `maximum_attempts=1`", partial(start_temporal, 1)),
}

"""Starts the dev mesh, with default settings or in one of the variants that `make bench` compares."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import psycopg

from benchmarks.protocol import IdempotencyKeyProtocol
from benchmarks.systems import NO_LANGSMITH_ENV, REPOSITORY_ROOT, ModuleProcess, RunningSystem, get_pids
from recibo_cli.dev_server.mesh import DevMesh
from recibo_cli.dev_server.services import ServiceProcess

WORKSPACE = Path(__file__).with_name("recibo.yaml")


def build_mesh_environment() -> dict[str, str]:
    # Empty values keep the mesh from using any server or exporter that the user's environment configures.
    cleared_urls = {
        name: "" for name in os.environ if name.upper().startswith("RECIBO_") and name.upper().endswith("_URL")
    }
    return cleared_urls | {"PYTHONPATH": str(REPOSITORY_ROOT), "OTEL_TRACES_EXPORTER": "none", **NO_LANGSMITH_ENV}


@contextmanager
def start_recibo(
    directory: Path, env: dict[str, str] | None = None, workspace: Path = WORKSPACE, *, flow: str = "standard"
) -> Iterator[RunningSystem]:
    """Start a mesh whose URL runs `flow`. The flow `standard` is the graph flow."""
    shutil.copy(workspace, directory / WORKSPACE.name)
    # An `@entrypoint` has no state schema, so its checkpoints may hold only types that a workspace module imports.
    shutil.copy(WORKSPACE.with_name("function.py"), directory)
    with DevMesh(directory, env=build_mesh_environment() | (env or {}), tracing=False) as mesh:
        status = mesh.status
        yield RunningSystem(
            f"{status.api_url}/v1/flows/{flow}/executions",
            {process.name: process.pid for process in status.processes if process.pid},
            {"Authorization": f"Bearer {status.token}", "Prefer": "wait=60"},
        )


@contextmanager
def start_with_two_orchestrators(directory: Path, *, flow: str = "standard") -> Iterator[RunningSystem]:
    with start_recibo(directory, flow=flow) as system:
        env, service_directory = psutil.Process(system.processes["orchestrator"]).environ(), directory / "second"
        second_orchestrator = ServiceProcess(
            "orchestrator",
            "orchestrator-2",
            service_directory,
            log=service_directory / "log",
            workspace_directory=directory,
            env=env,
            shutdown_grace_seconds=5,
        )
        with second_orchestrator:
            yield RunningSystem(system.url, system.processes | get_pids(second_orchestrator), system.headers)


def start_with_non_idempotent_effect(directory: Path) -> AbstractContextManager[RunningSystem]:
    # A separate workspace keeps the number of worker processes equal in all variants.
    return start_recibo(directory, workspace=WORKSPACE.with_name("non_idempotent.yaml"), flow="function")


@contextmanager
def start_without_audit_log(directory: Path) -> Iterator[RunningSystem]:
    with start_recibo(directory, {"RECIBO_AUDIT_KEYS": "none"}, flow="function") as system:
        # The trigger queues effects even while the log is off, and its cost must count as the log's.
        postgres_url = psutil.Process(system.processes["ledger"]).environ()["RECIBO_POSTGRES_URL"]
        with psycopg.connect(postgres_url) as connection:
            connection.execute("drop trigger enqueue_audited_call on recibo.calls")
        yield system


@contextmanager
def start_with_idempotency_key(directory: Path) -> Iterator[RunningSystem]:
    with start_recibo(directory, flow="function") as system:
        yield replace(system, protocol=IdempotencyKeyProtocol())


@contextmanager
def start_with_tracing(directory: Path) -> Iterator[RunningSystem]:
    with ModuleProcess(directory, "mesh.sink", {}, serves_http=True) as sink:
        env = {
            "OTEL_TRACES_EXPORTER": "otlp",
            "OTEL_TRACES_SAMPLER": "always_on",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{sink.url}/v1/traces",
        }
        with start_recibo(directory, env, flow="function") as system:
            yield RunningSystem(system.url, system.processes | get_pids(sink), system.headers)
        if not httpx.get(f"{sink.url}/spans", trust_env=False).json():
            raise RuntimeError(
                "The traced mesh exported no spans, so its results don't measure the overhead of tracing."
            )

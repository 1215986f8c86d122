"""Prints the growth of the database's tables, TOAST and indexes for each workload: `python -m benchmarks.storage`."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
import yaml

from benchmarks.encryption import build_encryption_env
from benchmarks.storage import workloads
from benchmarks.systems import REPOSITORY_ROOT
from recibo import Client
from recibo_cli.dev_server.mesh import DevMesh
from recibo_testing.fake_provider.server import Provider

_STANDARD_WORKSPACE = REPOSITORY_ROOT / "benchmarks" / "mesh" / "recibo.yaml"
_STANDARD_FLOW_COUNT = 300


class Workload(NamedTuple):
    description: str
    run: Callable[[Client], object]
    flow_count: int = 1
    """The figures are divided by this number."""


WORKLOADS = {
    "chat": Workload("A chat of 500 turns with 0.76 MB of messages", lambda client: workloads.run_chat(client, 500)),
    "tool-loop": Workload(
        "A tool loop of 200 turns with 0.4 MB of results", lambda client: workloads.run_tool_loop(client, 200)
    ),
    "file": Workload(
        "A 5 MB file, as base64, through the state and one call", lambda client: workloads.run_file(client, 5_000_000)
    ),
    "standard": Workload(
        "One standard flow",
        lambda client: workloads.run_standard_flows(client, _STANDARD_FLOW_COUNT),
        _STANDARD_FLOW_COUNT,
    ),
    "multiline-chat": Workload(
        "The chat, with line breaks in every message", lambda client: workloads.run_chat(client, 500, 4)
    ),
    "declared-agent": Workload(
        "A declared agent with 199 tool calls, its maximum", lambda client: workloads.run_declared_agent(client, 199)
    ),
    "agentic-loop": Workload(
        "An agentic loop of 200 turns with 0.4 MB of replies", lambda client: workloads.run_agentic_loop(client, 200)
    ),
}
DEFAULT_WORKLOAD_NAMES = ("chat", "tool-loop", "file", "standard")


@contextmanager
def start_mesh(is_encrypted: bool) -> Iterator[tuple[Client, psycopg.Connection[Any]]]:
    # Empty values keep the mesh from using any server that the user's environment configures.
    env = {name: "" for name in os.environ if name.upper().startswith("RECIBO_") and name.upper().endswith("_URL")}
    env |= {"PYTHONPATH": str(REPOSITORY_ROOT), "OTEL_TRACES_EXPORTER": "none"}
    env |= build_encryption_env(is_encrypted)
    with tempfile.TemporaryDirectory() as directory, Provider(workloads.build_agent_reply) as provider:
        workspace = yaml.safe_load(_STANDARD_WORKSPACE.read_text())
        del workspace["flows"]["function"]  # Its module must be in the workspace, and no workload runs it.
        for section, entries in workloads.build_workspace(provider).items():
            workspace[section] = workspace.get(section, {}) | entries
        Path(directory, "recibo.yaml").write_text(yaml.safe_dump(workspace))
        with (
            DevMesh(Path(directory), env=env, tracing=False) as mesh,
            Client(mesh.status.api_url, mesh.status.token) as client,
            psycopg.connect(mesh.status.postgres_url, autocommit=True) as database,
        ):
            yield client, database


def get_wal_position(database: psycopg.Connection[Any]) -> int:
    return int(database.execute("select pg_current_wal_insert_lsn() - '0/0'").fetchall()[0][0])


def format_size(byte_count: float) -> str:
    return f"{byte_count / 1e6:.2f} MB" if byte_count >= 1e6 else f"{byte_count / 1e3:.1f} KB"


def measure_workload(workload: Workload, client: Client, database: psycopg.Connection[Any], by_table: bool) -> None:
    initial_sizes, initial_position = workloads.get_table_sizes(database), get_wal_position(database)
    start_time = time.monotonic()
    workload.run(client)
    elapsed_seconds = time.monotonic() - start_time
    growth = {
        table: (size - initial_sizes[table]) / workload.flow_count
        for table, size in workloads.get_table_sizes(database).items()
    }
    wal_bytes = (get_wal_position(database) - initial_position) / workload.flow_count
    print(
        f"{workload.description}: {format_size(sum(growth.values()))} stored, {format_size(wal_bytes)} of WAL "
        f"(measured in {elapsed_seconds:.1f} s)",
        flush=True,
    )
    for table in sorted(growth, key=growth.__getitem__, reverse=True) if by_table else ():
        if growth[table] > 0:
            print(f"    {table}: {format_size(growth[table])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.storage", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="default: the first four")
    parser.add_argument("--encrypted", action="store_true", help="turn on encryption at rest")
    parser.add_argument("--by-table", action="store_true", help="also print the growth of each table")
    arguments = parser.parse_args()
    with start_mesh(arguments.encrypted) as (client, database):
        for name in arguments.workloads or DEFAULT_WORKLOAD_NAMES:
            measure_workload(WORKLOADS[name], client, database, arguments.by_table)


if __name__ == "__main__":
    main()

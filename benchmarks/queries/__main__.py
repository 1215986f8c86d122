"""Times searches, cost totals or a reconciliation on a large ledger: `python -m benchmarks.queries SCENARIO`."""

import argparse
import functools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks.encryption import build_encryption_env
from benchmarks.load import get_cpu_seconds
from benchmarks.mesh.system import start_recibo
from benchmarks.queries import ledger_rows
from benchmarks.scale.deployment import Deployment
from recibo import Client
from recibo.client import CallFilters
from recibo_cli.dev_server.runtime.state_files import find_status
from recibo_contracts.http import Page
from recibo_contracts.ids import hash_parts
from recibo_contracts.tenants import qualify_key
from recibo_platform.encryption.keyring import Keyring

_RARE_KEY = qualify_key("rare", hash_parts("invoice-0"))
_END_TIME = ledger_rows.START_TIME + ledger_rows.DURATION
_SEARCHES: list[CallFilters] = [
    {},
    {"name": "pay"},
    {"name": "rare"},
    {"state": "completed"},
    {"state": "failed"},
    {"state": "in_doubt"},
    {"since": _END_TIME - timedelta(days=1)},
    {"since": _END_TIME},
    {"until": ledger_rows.START_TIME + timedelta(days=1)},
    {"labels": {"team": "team-1"}},
    {"labels": {"invoice": "invoice-0"}},
    {"labels": {"team": "team-0", "invoice": "invoice-0"}},
    {"tenant": "tenant-1"},
    {"tenant": "rare"},
    {"tenant": "rare", "business_key": "invoice-0"},
    {"idempotency_key": hash_parts("key", "rare", _RARE_KEY)},
    {"approver": "ana"},
    {"approver": "rare"},
    {"name": "rare", "labels": {"team": "team-0"}},
    {"name": "pay", "tenant": "tenant-1", "labels": {"team": "team-2"}},
]
_GROUPINGS = ("flow", "capability", "engine", "tenant", "day", "label:team", "label:invoice")


def print_latency(description: object, fetch_page: Callable[[], Page[Any]]) -> None:
    milliseconds = []
    for _ in range(5):
        started_at = time.perf_counter()
        page = fetch_page()
        milliseconds.append((time.perf_counter() - started_at) * 1000)
    print(f"{statistics.median(milliseconds):6.1f} ms, {len(page.items):3} items: {description}", flush=True)


def measure_searches(deployment: Deployment, directory: Path) -> None:
    deployment.wait_until("select not exists (select from recibo.call_term_queue)")
    for filters in _SEARCHES:
        print_latency(filters, functools.partial(deployment.client.search_calls, **filters))
    with Client(deployment.client.url, deployment.token, tenant="tenant-1") as tenant_client:
        for filters in _SEARCHES[:3]:
            print_latency(f"{filters} in a tenant", functools.partial(tenant_client.search_calls, **filters))
    api = psutil.Process(deployment.system.processes["api"])
    started_at, line_count, rss_samples = time.perf_counter(), 0, []
    for chunk in deployment.client.export_calls("csv", labels={"team": "team-1"}):
        line_count += chunk.count(b"\n")
        rss_samples.append(api.memory_info().rss / 1e6)
    print(
        f"Exported {line_count:,} CSV lines in {time.perf_counter() - started_at:.1f} s. "
        f"The API's RSS was {rss_samples[0]:.0f} MB at the start, and at most {max(rss_samples):.0f} MB."
    )


def measure_costs(deployment: Deployment, directory: Path) -> None:
    started_at = time.perf_counter()
    ledger_rows.insert_model_requests(deployment.database)
    deployment.wait_until("select not exists (select from recibo.cost_queue)", poll_seconds=1)
    request_count = deployment.fetch_value("select count(*) from recibo.model_requests")
    print(f"Inserted and summed {request_count:,} model requests in {time.perf_counter() - started_at:.1f} s.")
    deployment.database.execute("vacuum analyze recibo.cost_totals, recibo.cost_queue")
    costs = deployment.client.list_costs
    for grouping in _GROUPINGS:
        print_latency(f"by {grouping}", functools.partial(costs, grouping))
        print_latency(f"by {grouping}, for a rare tenant", functools.partial(costs, grouping, tenant="rare"))
    print_latency("by day, for a common label", lambda: costs("day", labels={"team": "team-1"}))
    print_latency("by day, for a rare label", lambda: costs("day", labels={"invoice": "invoice-0"}))


def measure_reconciliation(deployment: Deployment, directory: Path) -> None:
    """The statement has a bank's format, and one row with another amount."""
    with (statement_path := directory / "statement.csv").open("w", encoding="cp1252") as statement:
        statement.write("Kontoauszug\n\nDatum;Empfänger;Referenz;Betrag\n")
        for index, (call_id, key) in enumerate(
            deployment.database.execute(
                "select id, case when number = 1 then receipt ->> 'key' end from recibo.calls where name = 'pay'"
            )
        ):
            amount = ledger_rows.format_amount(int(call_id[13:28]) + (index == 0)).replace(".", ",")
            reference = hash_parts("key", "pay", key) if key else call_id
            statement.write(f"31.01.2026;Acme Ltd;{reference};-{amount[0]}.{amount[1:]} €\n")
    command = [sys.executable, "-m", "recibo_cli", "reconcile", "pay", str(statement_path), "--key", "Referenz"]
    command += ["--amount", "amount=Betrag", "--amount-factor", "-1"]
    env = os.environ | {"RECIBO_API_URL": deployment.client.url, "RECIBO_TOKEN": deployment.token}
    started_at, initial_cpu = time.perf_counter(), get_cpu_seconds(deployment.system)
    initial_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, env=env, check=False)
    elapsed_seconds, usage = time.perf_counter() - started_at, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = {name: seconds - initial_cpu[name] for name, seconds in get_cpu_seconds(deployment.system).items()}
    print(
        f"Reconciled in {elapsed_seconds:.1f} s, with the exit code {result.returncode}. CPU time: "
        f"{usage.ru_utime - initial_usage.ru_utime:.1f} s in the command, {cpu['api']:.1f} s in the API and "
        f"{cpu['postgres']:.1f} s in PostgreSQL. The command's peak RSS was {usage.ru_maxrss / 1024:.0f} MiB."
    )


SCENARIOS = {"calls": measure_searches, "cost": measure_costs, "reconcile": measure_reconciliation}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.queries", description=__doc__)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument("--calls", type=int, default=1_000_000, help="number of calls in the ledger")
    parser.add_argument("--encrypted", action="store_true", help="turn on encryption at rest")
    arguments = parser.parse_args()
    env = build_encryption_env(arguments.encrypted)
    keyring = Keyring()
    keyring.load_keys(env["RECIBO_ENCRYPTION_KEYS"])
    with tempfile.TemporaryDirectory() as directory, start_recibo(Path(directory), env=env) as system:
        status = find_status(Path(directory))
        assert status is not None
        with (
            Client(status.api_url, status.token) as client,
            psycopg.connect(status.postgres_url, autocommit=True) as database,
        ):
            started_at = time.perf_counter()
            ledger_rows.insert_calls(database, arguments.calls, _RARE_KEY, keyring.encrypt)
            database.execute("vacuum analyze")
            print(f"Inserted {arguments.calls:,} calls in {time.perf_counter() - started_at:.1f} s.", flush=True)
            for name in arguments.scenarios:
                SCENARIOS[name](Deployment(system, client, database), Path(directory))


if __name__ == "__main__":
    main()

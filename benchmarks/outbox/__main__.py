"""Times the outbox: `python -m benchmarks.outbox [ROW_COUNT]`. The starts are delayed, so that no flow runs."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.load import get_cpu_seconds
from benchmarks.mesh.system import start_recibo
from benchmarks.systems import RunningSystem
from recibo import APPLICATION_TABLES_SQL, Outbox
from recibo_cli.dev_server.infrastructure.postgres import Postgres

LATENCY_SAMPLE_COUNT = 50
INPUT = {"order": {"id": "order", "note": "x" * 1000}}


def wait_until_relayed(connection: psycopg.Connection[Any]) -> None:
    while connection.execute("select from recibo_outbox where state = 'pending' order by due_at limit 1").rowcount:
        time.sleep(0.02)
    if rejected := connection.execute("select error from recibo_outbox where state = 'rejected'").fetchone():
        raise RuntimeError(f"The relay rejected a row: {rejected[0]}")


def measure_latency(connection: psycopg.Connection[Any]) -> None:
    """Print the time that `Outbox.start` adds to a transaction, and the time until a row is marked as delivered."""
    write_seconds = []
    for _ in range(LATENCY_SAMPLE_COUNT):
        with connection.transaction():
            started_at = time.perf_counter()
            Outbox(connection).start("function", INPUT, delay="1d")
            write_seconds.append(time.perf_counter() - started_at)
        time.sleep(0.037)  # This is out of phase with the poll interval.
    wait_until_relayed(connection)
    delays = [row[0] for row in connection.execute("select date_part('epoch', due_at - created_at) from recibo_outbox")]
    print(f"Outbox.start: median {statistics.median(write_seconds) * 1000:.2f} ms")
    print(f"Insert to delivery: median {statistics.median(delays) * 1000:.0f} ms, maximum {max(delays) * 1000:.0f} ms")


def measure_throughput(connection: psycopg.Connection[Any], system: RunningSystem, row_count: int) -> None:
    connection.execute(
        "insert into recibo_outbox (flow, start_key, body) select 'function', 'key-' || number, %s "
        "from generate_series(1, %s) number",
        (json.dumps({"input": INPUT, "delay": "1d"}), row_count),
    )
    started_at, cpu_before = time.perf_counter(), get_cpu_seconds(system)["api"]
    wait_until_relayed(connection)
    rate = row_count / (time.perf_counter() - started_at)
    cpu_ms = (get_cpu_seconds(system)["api"] - cpu_before) * 1000 / row_count
    print(f"A backlog of {row_count:,} starts: {rate:,.0f} rows/s, {cpu_ms:.2f} ms of the API's CPU time for each")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        Postgres(Path(directory, "application")) as server,
        psycopg.connect(server.url, autocommit=True) as connection,
    ):
        connection.execute(APPLICATION_TABLES_SQL)
        workspace = Path(__file__).with_name("recibo.yaml")
        with start_recibo(Path(directory), {"SHOP_DATABASE_URL": server.url}, workspace) as system:
            measure_latency(connection)
            measure_throughput(connection, system, int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)


if __name__ == "__main__":
    main()

"""`make bench-migration`: time the migration of a format 1 database that has many finished executions."""

import argparse
import asyncio
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.execution_copies import copy_execution
from benchmarks.systems import REPOSITORY_ROOT
from recibo_cli.dev_server.infrastructure.installer import ensure_server_binaries
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_platform.config.settings import Settings
from recibo_platform.database.migrate import migrate_database

DUMP = REPOSITORY_ROOT / "tests" / "compatibility" / "v1.sql"
COUNTED_TABLES = ("recibo.executions", "recibo.calls", "recibo.events", "checkpoints")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-migration ARGS=", description=__doc__)
    parser.add_argument("--executions", type=int, default=100_000, help="number of copies of one finished execution")
    options = parser.parse_args()
    if options.executions <= 0:
        parser.error("--executions must be greater than zero")
    with (
        tempfile.TemporaryDirectory() as directory,
        Postgres(Path(directory)) as postgres,
        psycopg.connect(postgres.url, autocommit=True) as database,
    ):
        _load_format_1_data(database, postgres.url, options.executions)
        for table in COUNTED_TABLES:
            print(f"{table}: {_fetch_value(database, f'select count(*) from {table}'):,} rows")
        print(f"Database size: {_fetch_value(database, 'select pg_database_size(current_database())') / 1e9:.1f} GB")
        start_lsn, started_at = _fetch_value(database, "select pg_current_wal_lsn()"), time.perf_counter()
        versions = asyncio.run(migrate_database(Settings(postgres_url=postgres.url)))
        elapsed = time.perf_counter() - started_at
        wal_bytes = _fetch_value(database, f"select pg_current_wal_lsn() - '{start_lsn}'")
        print(f"Applied the migrations {versions} in {elapsed:.2f} s, with {float(wal_bytes) / 1e6:.0f} MB of WAL.")


def _load_format_1_data(database: psycopg.Connection[Any], postgres_url: str, copy_count: int) -> None:
    """Restore `DUMP`, and copy its finished execution of four calls `copy_count` times."""
    psql = ensure_server_binaries("postgres") / "psql"
    subprocess.run(
        [psql, "--quiet", "--set=ON_ERROR_STOP=1", "--file", DUMP, postgres_url], check=True, stdout=subprocess.DEVNULL
    )
    execution_id = _fetch_value(database, "select id from recibo.executions where conversation_id = 'finished'")
    # `copy_execution` expects a conversation that is named after its execution, and no unique idempotency key.
    database.execute(
        "update recibo.executions set conversation_id = id, request_key = null where id = %s", (execution_id,)
    )
    for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
        database.execute(f"update {table} set thread_id = %s where thread_id = 'finished'".encode(), (execution_id,))
    copy_execution(database, execution_id, range(copy_count))
    database.execute("vacuum analyze")
    database.execute("checkpoint")


def _fetch_value(database: psycopg.Connection[Any], query: str) -> Any:
    return database.execute(query.encode()).fetchall()[0][0]


if __name__ == "__main__":
    main()

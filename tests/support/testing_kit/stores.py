"""Replacements for the in-memory store: PostgreSQL with a simulated clock, and a store that compares the two."""

import asyncio
import contextlib
import json
import re
import threading
import time
from collections import Counter
from datetime import datetime

import psycopg
from langgraph.checkpoint.postgres.base import SELECT_SQL
from psycopg.rows import dict_row

from recibo.testing import Mesh
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.migrate import open_database
from recibo_testing.in_memory.store import InMemoryDatabase
from tests.support.cluster import create_test_database

# `pg_catalog` is last in the search path, so these functions shadow its own, in statements and in column defaults.
FAKE_CLOCK_SQL = """
create table public.clock as select 0::float8 as at;
create function public.now() returns timestamptz language sql stable as 'select to_timestamp(at) from public.clock';
create function public.clock_timestamp() returns timestamptz language sql stable as 'select public.now()';
"""
PRESERVED_TABLES = ("clock", "incarnation", "migrations", "checkpoint_migrations")
ORDERED_STATEMENTS = {
    queries.orchestrator.acquire_executions.name,
    queries.admission.admit_calls.name,
    queries.views.list_call_records.name,
    queries.views.list_events.name,
    queries.views.list_executions.name,
    queries.reuse.list_failed_turn_calls.name,
    queries.orchestrator.read_journal.name,
    queries.views.list_questions.name,
    queries.executions.list_receipts.name,
    queries.reuse.list_reusable_calls.name,
    queries.executions.list_unfinished_turns.name,
}
# `incarnation` identifies a PostgreSQL server.
POSTGRES_ONLY_COLUMNS = {queries.orchestrator.acquire_executions.name: {"incarnation"}}
JSON_COLUMNS = {
    "attention",
    "completed_heads",
    "detail",
    "error",
    "heads",
    "labels",
    "receipt",
    "receipts",
    "attention_receipt",
}
# For each table, a query with the columns of the in-memory row, and a function that lists the in-memory rows.
TABLES = {
    "recibo.executions": (
        """select e.*, input, context from recibo.executions e join recibo.inputs on execution_id = id""",
        lambda tables: [execution._asdict() for execution in tables.executions.values()],
    ),
    "recibo.calls": (
        """select *, queued_at is not null as queued, admission_queued_at is not null as is_awaiting_admission
        from recibo.calls""",
        lambda tables: [call._asdict() for call in tables.calls.values()],
    ),
    "recibo.business_keys": (
        "select * from recibo.business_keys",
        lambda tables: [{"effect": effect, "key": key, **row._asdict()} for (effect, key), row in tables.keys.items()],
    ),
}


class PostgresTestDatabase:
    """A PostgreSQL database on a dedicated event loop, so that a statement never yields to the caller's loop."""

    def __init__(self, server_url):
        url = create_test_database(server_url)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(FAKE_CLOCK_SQL)
            connection.execute(f"alter database {connection.info.dbname} set search_path = public, pg_catalog")
            connection.execute(f"alter database {connection.info.dbname} set synchronous_commit = off")
        self.connection = psycopg.connect(url, autocommit=True, row_factory=dict_row)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._database_context = open_database(Settings(postgres_url=url))
        self.database = self.run(self._database_context.__aenter__())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def delete_all_rows(self):
        tables = self.connection.execute("select * from pg_tables where schemaname in ('recibo', 'public')").fetchall()
        names = [
            f"{table['schemaname']}.{table['tablename']}"
            for table in tables
            if table["tablename"] not in PRESERVED_TABLES
        ]
        self.connection.execute(
            "".join(f"delete from {name};" for name in names) + "alter sequence recibo.positions restart"
        )

    def close(self):
        self.run(self._database_context.__aexit__(None, None, None))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self.connection.close()


class PostgresStore:
    def __init__(self, server):
        self._server = server
        self._session = server.database
        server.delete_all_rows()
        self.move_clock(float(int(time.time())))

    def move_clock(self, to):
        self.now = to
        self._server.connection.execute("update public.clock set at = %s", (to,))

    async def fetch(self, query, values):
        return self._server.run(self._session.fetch(query, values))

    @contextlib.asynccontextmanager
    async def transaction(self):
        server, transaction = self._server, self._server.database.transaction()
        self._session = server.run(transaction.__aenter__())
        try:
            yield self
        except BaseException as error:
            server.run(transaction.__aexit__(type(error), error, None))
            raise
        else:
            server.run(transaction.__aexit__(None, None, None))
        finally:
            self._session = server.database

    def get_checkpoint_row(self, thread, ns, id):
        where = "where thread_id = %s and checkpoint_ns = %s and checkpoint_id = coalesce(%s, checkpoint_id)"
        select = re.sub(r"\b(checkpoint_(blobs|writes)|checkpoints(?= $))\b", r"recibo_langgraph.\g<0>", SELECT_SQL)
        query = f"{select} {where} order by checkpoint_id desc limit 1"
        return self._server.connection.execute(query, (thread, ns, id), binary=True).fetchone()


class DifferentialStore:
    """Runs every statement on both stores, and records each difference between their results.

    With `compare_tables`, it also compares `TABLES` after each write, which checks statements that return no rows.
    """

    def __init__(self, server, *, compare_tables=False):
        self._memory, self._postgres = InMemoryDatabase(), PostgresStore(server)
        self._compared_tables = TABLES if compare_tables else {}
        self.move_clock(self._memory.now)
        self.differences = []
        self.row_counts = Counter()
        """The number of rows compared, by the name of each statement that ran."""

    def move_clock(self, to):
        self.now = to
        self._memory.move_clock(to)
        self._postgres.move_clock(to)

    async def fetch(self, query, values):
        # A statement numbers its results in batch order or in index order, depending on its query plan.
        for batch in values.keys() & {"changes", "commits"}:
            values = values | {batch: json.dumps(sorted(json.loads(values[batch]), key=lambda item: item["id"]))}
        rows = await self._memory.fetch(query, values)
        self._compare(query.name, rows, await self._postgres.fetch(query, values))
        if not query.source.startswith("select") and query.name != queries.views.list_executions.name:
            for table in self._compared_tables:
                await self._compare_table(table, query.name)
        return rows

    @contextlib.asynccontextmanager
    async def transaction(self):
        async with self._memory.transaction(), self._postgres.transaction():
            yield self

    def get_checkpoint_row(self, thread, ns, id):
        rows = [store.get_checkpoint_row(thread, ns, id) for store in (self._memory, self._postgres)]
        self._compare("checkpoint", *([row] if row else [] for row in rows))
        return rows[0]

    def _compare(self, name, memory_rows, postgres_rows):
        self.row_counts[name] += len(postgres_rows)
        self._record_difference(name, normalize_rows(name, memory_rows), normalize_rows(name, postgres_rows))

    async def _compare_table(self, table, statement_name):
        query, list_rows = TABLES[table]
        memory_rows = list_rows(self._memory._tables)
        columns = list(memory_rows[0]) if memory_rows else []
        # A `Query` without a row type returns tuples. It runs in the session, so it sees uncommitted writes.
        table_query = queries.executions.clear_start_delay.with_source(f"select {', '.join(columns)} from ({query}) t")
        postgres_rows = [dict(zip(columns, row, strict=True)) for row in await table_query(self._postgres)]
        normalized = (normalize_rows(table, rows) for rows in (memory_rows, postgres_rows))
        self._record_difference(f"{table} after {statement_name}", *normalized)

    def _record_difference(self, label, memory_rows, postgres_rows):
        if len(memory_rows) != len(postgres_rows):
            self.differences.append(f"{label}: {memory_rows} in memory, {postgres_rows} in PostgreSQL")
            return
        for memory_row, postgres_row in zip(memory_rows, postgres_rows, strict=True):
            for column in sorted(memory_row.keys() | postgres_row.keys()):
                actual, expected = (row.get(column, "no such column") for row in (memory_row, postgres_row))
                if actual != expected:
                    self.differences.append(f"{label}: {column} is {actual} in memory, {expected} in PostgreSQL")


def normalize_rows(name, rows):
    """Return each row as a dict of JSON texts, in which 0, "", false and null all differ.

    Normalization removes only the formatting of JSON, the type of a timestamp, and an order that SQL leaves undefined.
    """

    def normalize_value(column, value):
        if isinstance(value, list | tuple):
            items = [normalize_value(column, item) for item in value]
            return items if name in ORDERED_STATEMENTS else sorted(items, key=repr)
        if column in JSON_COLUMNS and isinstance(value, str):
            return json.loads(value)
        return value.timestamp() if isinstance(value, datetime) else value

    def normalize_row(row):
        values = row if isinstance(row, dict) else row._asdict()
        return {
            column: json.dumps(normalize_value(column, values[column]), sort_keys=True, default=repr)
            for column in sorted(values.keys() - POSTGRES_ONLY_COLUMNS.get(name, set()))
        }

    normalized = [normalize_row(row) for row in rows]
    return (
        normalized if name in ORDERED_STATEMENTS else sorted(normalized, key=lambda row: (row.get("id", ""), repr(row)))
    )


class CustomStoreMesh(Mesh):
    def __init__(self, store, **options):
        super().__init__(**options)
        self.store = store

    def _create_database(self):
        return self.store

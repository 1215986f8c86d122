"""The outbox's writers and `postgres_effect` on every supported kind of connection, with no service running."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from threading import Event

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from recibo import (
    APPLICATION_TABLES_SQL,
    AsyncOutbox,
    Context,
    Effect,
    InvalidPayload,
    NotApplied,
    Outbox,
    UsageError,
    postgres_effect,
)
from recibo._internal.callbacks import await_if_needed
from recibo.application._connections import enter_context
from tests.support.cluster import create_test_database
from tests.support.waiting import wait_until

CREDIT = Effect("credit", str, int)
DRIVERS = ("psycopg", "connection", "session", "async psycopg", "async connection", "async session")


@pytest.fixture(scope="module")
def url(postgres):
    url = create_test_database(postgres.url)
    with create_engine(url).begin() as connection:
        for _ in range(2):
            connection.execute(sqlalchemy.text(APPLICATION_TABLES_SQL))
        connection.exec_driver_sql("create table credits (tag text)")
    return url


@pytest.fixture(scope="module")
def database(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def create_engine(url, factory=sqlalchemy.create_engine, **options):
    return factory(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool, **options)


def build_connect(url, driver):
    return {
        "psycopg": lambda: psycopg.connect(url, row_factory=dict_row),
        "connection": lambda: create_engine(url).connect(),
        "session": lambda: Session(create_engine(url)),
        "async psycopg": lambda: psycopg.AsyncConnection.connect(url),
        "async connection": lambda: create_engine(url, create_async_engine).connect(),
        "async session": lambda: AsyncSession(create_engine(url, create_async_engine)),
    }[driver]


def build_context(key, attempt=1, call_id="call"):
    return Context("conversation", "execution", call_id, attempt, key, datetime.now(UTC))


def insert_credit(connection, tag):
    statement = f"insert into credits values ('{tag}')"
    return connection.execute(statement if hasattr(connection, "pgconn") else sqlalchemy.text(statement))


def count_credits(database, tag):
    return database.execute("select from credits where tag = %s", (tag,)).rowcount


def build_handler(url, after_insert=lambda ctx, connection: ctx.attempt, driver="psycopg", contract=CREDIT):
    def apply(tag, ctx, connection):
        insert_credit(connection, tag)
        return after_insert(ctx, connection)

    async def apply_async(tag, ctx, connection):
        await insert_credit(connection, tag)
        return await await_if_needed(after_insert(ctx, connection))

    return postgres_effect(contract, connect=build_connect(url, driver))(apply_async if "async" in driver else apply)


@pytest.mark.parametrize("driver", DRIVERS)
async def test_outbox_rows_commit_and_roll_back_with_the_transaction(url, database, driver, tag):
    async with contextlib.AsyncExitStack() as stack:
        context = build_connect(url, driver)()
        connection = await enter_context(stack, await context if driver == "async psycopg" else context)
        outbox = (AsyncOutbox if "async" in driver else Outbox)(connection)
        for payload, end_transaction in enumerate((connection.rollback, connection.commit)):
            reference = await await_if_needed(outbox.start("pay", {"note": "50% :name"}, key=tag))
            await await_if_needed(outbox.signal(reference, "paid", payload))
            await await_if_needed(end_transaction())
        with pytest.raises(UsageError, match="synchronous, so use"):
            (Outbox if "async" in driver else AsyncOutbox)(connection)
    query = "select signal, body::json -> 'input', body::json -> 'payload' from recibo_outbox where start_key = %s"
    rows = database.execute(f"{query} order by id", (tag,)).fetchall()
    assert rows == [(None, {"note": "50% :name"}, None), ("paid", None, 1)]


def test_the_outbox_rejects_autocommit_and_invalid_arguments(url, database, tag):
    with create_engine(url, isolation_level="AUTOCOMMIT").begin() as sqlalchemy_connection:
        for connection in (database, sqlalchemy_connection):
            with pytest.raises(UsageError, match="autocommit"):
                Outbox(connection).start("pay", {}, key=tag)
    with pytest.raises(UsageError, match="not Cursor"):
        Outbox(database.cursor())
    with contextlib.closing(scoped_session(sessionmaker(create_engine(url)))) as session:
        with pytest.raises(InvalidPayload, match="execution_id"):
            Outbox(session).signal("no-id", "paid")
        Outbox(session).start("pay", {}, key=tag)
        session.commit()
    assert database.execute("select from recibo_outbox where start_key = %s", (tag,)).rowcount == 1


@pytest.mark.parametrize("driver", DRIVERS)
async def test_an_effect_commits_with_its_record_and_a_fenced_attempt_never_runs(url, database, driver, tag):
    async def call(function, *context_arguments):
        return await await_if_needed(function(tag, build_context(tag, *context_arguments)))

    handler = build_handler(url, driver=driver)
    for after_insert in (lambda *_: 1 / 0, lambda *_: "not an int", lambda _, connection: connection.commit()):
        with pytest.raises(NotApplied):
            await call(build_handler(url, after_insert, driver).handle, 1)
    assert await call(handler.lookup, 1) is None
    with pytest.raises(NotApplied, match="fenced"):
        await call(handler.handle, 1)
    assert count_credits(database, tag) == 0
    assert await call(handler.handle, 2) == await call(handler.handle, 1, "call with the same business key") == 2
    assert await call(handler.lookup, 2) == 2
    assert count_credits(database, tag) == 1


@pytest.mark.parametrize("commits", [True, False])
def test_a_lookup_waits_for_a_zombie_attempt_that_holds_the_record(url, database, tag, commits):
    started, resumed = Event(), Event()

    def wait_for_test(ctx, connection):
        started.set()
        assert resumed.wait(60) and commits
        return 1

    handler = build_handler(url, wait_for_test)
    with ThreadPoolExecutor() as pool:
        pool.submit(handler.handle, tag, build_context(tag))
        assert started.wait(60)
        lookup = pool.submit(handler.lookup, tag, build_context(tag))
        query = "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
        wait_until(lambda: database.execute(query).rowcount)
        resumed.set()
    assert (lookup.result(), count_credits(database, tag)) == ((1, 1) if commits else (None, 0))


def test_the_server_ends_the_transaction_of_a_stalled_attempt(url, database, tag):
    lookup_results = []

    def stall_until_fenced(ctx, connection):
        lookup_results.append(build_handler(url).lookup(tag, ctx))
        return 1

    handler = build_handler(url, stall_until_fenced, contract=Effect("credit", str, int, timeout=0.3))

    def run_attempt():
        with pytest.raises(NotApplied):
            handler.handle(tag, build_context(tag))
        return lookup_results

    # On a stalled machine, the timeout can expire before the handler starts.
    assert (wait_until(run_attempt), count_credits(database, tag)) == ([None], 0)

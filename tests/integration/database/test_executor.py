import asyncio

import psycopg
import pytest

from recibo_platform.database.executor import Connection


def run_with_connection(postgres, prepared, scenario):
    async def run():
        options = {"autocommit": True, "prepare_threshold": 0 if prepared else None}
        async with await Connection.connect(postgres.url, **options) as connection:
            await scenario(connection)

    asyncio.run(run())


@pytest.mark.parametrize("prepared", [True, False])
def test_a_statement_whose_commit_fails_raises_the_error(postgres, prepared):
    async def scenario(connection):
        await connection.run(b"create temporary table once (n int unique deferrable initially deferred)")
        with pytest.raises(psycopg.errors.UniqueViolation):
            await connection.run(b"insert into once values (1), (1) returning n")
        assert await connection.run(b"select n from once") == []

    run_with_connection(postgres, prepared, scenario)


@pytest.mark.parametrize("prepared", [True, False])
def test_backend_termination_at_commit_raises_an_operational_error(postgres, prepared):
    async def scenario(connection):
        await connection.execute(
            """
            create temporary table last (n int);
            create function pg_temp.leave() returns trigger language plpgsql
                as 'begin perform pg_terminate_backend(pg_backend_pid()), pg_sleep(9); return null; end';
            create constraint trigger leave after insert on last initially deferred
                for each row execute function pg_temp.leave()""",
            prepare=False,
        )
        with pytest.raises(psycopg.OperationalError):
            await connection.run(b"insert into last values (1) returning n")

    run_with_connection(postgres, prepared, scenario)


def test_cancelling_a_statement_closes_its_connection(postgres):
    async def scenario(connection):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(connection.run(b"select pg_sleep(3)"), 0.05)
        with pytest.raises(psycopg.OperationalError):
            await connection.run(b"select 1")

    run_with_connection(postgres, True, scenario)

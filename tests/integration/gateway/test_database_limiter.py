"""A burst of queries is not reported as a PostgreSQL outage, and a real outage fails all queued queries at once."""

import asyncio

import pytest

from recibo_contracts.errors import Unavailable
from recibo_gateway.database_limiter import DatabaseLimiter
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.migrate import open_database
from tests.support.cluster import create_test_database


@pytest.fixture
async def database(postgres):
    async with open_database(Settings(postgres_url=create_test_database(postgres.url))) as database:
        yield database


async def run_query_burst(session):
    return await asyncio.gather(*(queries.health.ping_server(session) for _ in range(200)), return_exceptions=True)


async def test_a_burst_never_waits_in_the_pool(database):
    await database.pool.wait()
    database.pool.pop_stats()
    assert {type(result) for result in await run_query_burst(DatabaseLimiter(database, database.pool.min_size))} == {
        list
    }
    assert "requests_queued" not in database.pool.get_stats()


async def test_queued_queries_share_one_outage_and_later_queries_run_again(database):
    limiter, pool = DatabaseLimiter(database, 2), database.pool
    connections = [await pool.getconn() for _ in range(pool.max_size)]
    original_timeout, pool.timeout = pool.timeout, 0.05
    pool.pop_stats()
    assert {type(result) for result in await run_query_burst(limiter)} == {Unavailable}
    assert pool.get_stats()["requests_num"] == 2
    pool.timeout = original_timeout
    for connection in connections:
        await pool.putconn(connection)
    assert await queries.health.ping_server(limiter)

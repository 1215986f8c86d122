"""The backlog limit, and the reserve that each flow has above it."""

import asyncio

import pytest

from recibo_api.operations.admission_control import AdmissionController
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import open_connection
from recibo_platform.database.migrate import open_database
from recibo_platform.engine.executions.execution_service import Overloaded
from tests.support.cluster import create_test_database

INSERT_EXECUTIONS_SQL = """
    insert into recibo.executions (id, conversation_id, flow, status, runnable, root, labels, requested_by, traceparent)
    select id, id, %(flow)s, 'running', %(runnable)s, %(root)s, '{}', '', ''
    from generate_series(%(first)s::int, %(last)s::int) n, lpad(n::text, 28, '0') id returning id"""
INSERT_CALLS_SQL = """
    insert into recibo.calls (id, number, name, receipt, state, input, {column})
    select id || '-call', 1, 'work', '{{}}', 'pending', '', now() from unnest(%s::text[]) id"""


class BacklogWriter:
    def __init__(self, connection):
        self._connection = connection
        self._execution_count = 0

    async def insert_executions(self, flow, count=1, runnable=True, root=None):
        first, self._execution_count = self._execution_count + 1, self._execution_count + count
        values = {"flow": flow, "runnable": runnable, "root": root, "first": first, "last": self._execution_count}
        return [id async for (id,) in await self._connection.execute(INSERT_EXECUTIONS_SQL, values)]

    async def insert_entries(self, kind, flow, count):
        """Insert `count` entries of `flow`. `kind` is "runnable", "child", or the timestamp column of a call."""
        if kind == "child":
            (root,) = await self.insert_executions(flow, runnable=False)
            await self.insert_executions("child-flow", count, root=root)
            return
        ids = await self.insert_executions(flow, count, runnable=kind == "runnable")
        if kind != "runnable":
            await self._connection.execute(INSERT_CALLS_SQL.format(column=kind), (ids,))


@pytest.fixture
def settings(postgres):
    return Settings(postgres_url=create_test_database(postgres.url))


@pytest.fixture
async def database(settings):
    async with open_database(settings) as database:
        yield database


@pytest.fixture
async def writer(settings, database):
    async with await open_connection(settings) as connection:
        yield BacklogWriter(connection)


async def test_a_backlog_recount_includes_starts_that_are_in_flight(database):
    controller, commit_event = AdmissionController(database, 2, flow_count=1), asyncio.Event()
    start_tasks = [asyncio.create_task(controller.admit_request("flow", commit_event.wait)) for _ in range(2)]
    await controller.refresh_backlog_count()
    with pytest.raises(Overloaded):
        await controller.admit_request("flow", lambda: asyncio.sleep(0))
    commit_event.set()
    assert await asyncio.gather(*start_tasks) == [True, True]
    assert await controller.admit_request("flow", commit_event.wait)


@pytest.mark.parametrize("kind", ["runnable", "queued_at", "admission_queued_at", "child"])
async def test_other_flows_start_while_one_flow_fills_the_backlog(database, writer, kind):
    controller = AdmissionController(database, 12, flow_count=3)
    await writer.insert_entries(kind, "batch", 11)
    await controller.refresh_backlog_count()
    for flow, expected_count in [("batch", 1), ("chat", 4), ("capability:work", 4)]:
        for _ in range(expected_count):
            await controller.admit_request(flow, lambda flow=flow: writer.insert_executions(flow))
        with pytest.raises(Overloaded, match=f"'{flow}' has filled its reserve of 4 .* backlog limit of 12 "):
            await controller.admit_request(flow, lambda: asyncio.sleep(0))


async def test_a_flow_whose_work_finishes_is_not_limited_by_its_reserve(database, writer):
    controller = AdmissionController(database, 12, flow_count=3)
    await writer.insert_executions("batch", 12)
    await controller.refresh_backlog_count()
    for _ in range(20):
        assert await controller.admit_request("chat", lambda: writer.insert_executions("chat", runnable=False))


async def test_a_sample_estimates_the_backlog_of_each_flow(database, writer):
    await writer.insert_entries("admission_queued_at", "batch", 3000)
    await writer.insert_entries("runnable", "chat", 1000)
    estimates = dict(await queries.overviews.count_backlog_by_flow(database, sample_interval=10))
    assert estimates == pytest.approx({"batch": 3000, "chat": 1000}, rel=0.3)

"""The checkpointer implements LangGraph's interface, and `AsyncPostgresSaver` can read its tables."""

import contextlib
import importlib
import sys
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.conninfo import make_conninfo

from recibo_contracts.ids import generate_execution_id, generate_token
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_orchestrator.state.memory_account import MemoryAccount
from recibo_platform.config.settings import Settings
from recibo_platform.database.migrate import migrate_database, open_database
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, commit_batch
from recibo_platform.runtime.memory_budget import ByteSemaphore
from tests.support.cluster import create_test_database

FLOWS = "checkpointer.py"
WORKERS = ("work",)

_INSERT_EXECUTION_SQL = """
insert into recibo.executions (id, conversation_id, flow, status, runnable, token, labels, requested_by, traceparent)
values (%s, 'conversation', 'flow', 'running', false, %s, '{}', 'test', '')"""


class FakeRunner:
    """An execution runner with no graph, which commits before the checkpointer reads."""

    is_closed = False

    def __init__(self, database):
        self.id, self.token, self.database = generate_execution_id(), generate_token(), database
        self.memory = MemoryAccount(ByteSemaphore(2**30).create_reservation())
        self.checkpointer = BufferedCheckpointer(
            database, StateSerializer(collect_allowed_classes(Path(__file__), [])), self, "conversation", {}
        )

    def schedule_commit(self): ...

    def handle_task_finished(self, task_id): ...

    async def wait_for_commit(self):
        self.checkpointer.drain_into(commit := ExecutionCommit(self.id, self.token))
        await commit_batch(self.database, [commit])


@contextlib.asynccontextmanager
async def open_runner(url):
    async with open_database(Settings(postgres_url=url)) as database:
        runner = FakeRunner(database)
        async with database.pool.connection() as connection:
            await connection.execute(_INSERT_EXECUTION_SQL, (runner.id, runner.token))
        yield runner


async def test_the_checkpointer_passes_langgraphs_conformance_suite_through_the_fenced_commit(postgres):
    async with open_runner(create_test_database(postgres.url)) as runner:

        @checkpointer_test(name="Saver")
        async def provide_checkpointer():
            yield runner.checkpointer

        report = await validate(provide_checkpointer)
    assert not [failure for result in report.results.values() for failure in result.failures]
    assert report.passed_all_base()


async def test_a_checkpointer_with_a_stale_fencing_token_writes_nothing(postgres):
    config = {"configurable": {"thread_id": "other", "checkpoint_ns": "", "checkpoint_id": "1"}}
    async with open_runner(create_test_database(postgres.url)) as runner:
        runner.token = generate_token()
        await runner.checkpointer.aput(config, {"v": 4, "id": "1", "channel_values": {"a": [1]}}, {}, {"a": "1"})
        await runner.checkpointer.aput_writes(config, [("a", 2)], "task")
        await runner.wait_for_commit()
        async with runner.database.pool.connection() as connection:
            for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
                assert await (await connection.execute(f"select from {table}")).fetchall() == []


async def test_the_checkpoint_schema_matches_langgraphs_ten_migrations(postgres):
    recibo_url, upstream_url = create_test_database(postgres.url), create_test_database(postgres.url)
    async with open_runner(recibo_url), AsyncPostgresSaver.from_conn_string(upstream_url) as saver:
        await saver.setup()
    assert len(AsyncPostgresSaver.MIGRATIONS) == 10
    assert await fetch_schema(recibo_url) == await fetch_schema(upstream_url)


async def fetch_schema(url):
    columns_query = """select table_name, column_name, data_type, is_nullable from information_schema.columns
        where table_name like 'checkpoint%' and table_schema = 'public' order by 1, 2"""
    async with AsyncPostgresSaver.from_conn_string(url) as saver:
        queries = (columns_query, "select v from checkpoint_migrations order by v")
        return [await (await saver.conn.execute(query)).fetchall() for query in queries]


@pytest.fixture
def flows(mesh, monkeypatch):
    monkeypatch.syspath_prepend(mesh.workspace_directory)
    yield importlib.import_module("flows")
    for name in ("flows", "kit", "flow_helpers"):
        del sys.modules[name]


async def test_langgraphs_postgres_saver_reads_an_executions_checkpoints(mesh, flows, tag):
    execution_id = mesh.start_flow("readable", tag=tag)
    mesh.wait_until_parked(execution_id)
    config = {"configurable": {"thread_id": execution_id}}
    url = make_conninfo(mesh.postgres_url, options="-csearch_path=recibo_langgraph")
    async with AsyncPostgresSaver.from_conn_string(url) as saver:
        graph = flows.readable.compile(checkpointer=saver)
        parked_state = await graph.aget_state(config)
        assert parked_state.next == ("wait_for_go",)
        assert parked_state.values["log"] == ["sibling"]
        mesh.client.signal(execution_id, "go")
        mesh.wait_for_output(execution_id)
        final_state = await graph.aget_state(config)
        assert final_state.next == ()
        assert final_state.values["value"] == flows.VALUE
        assert (type(final_state.values["done"]), final_state.values["done"].tag) == (flows.Done, tag)
        assert [message.content for message in final_state.values["messages"]] == ["a\0b"]
        assert (await saver.aget_tuple(config)).config == final_state.config
        history = [checkpoint async for checkpoint in saver.alist(config)]
    assert [checkpoint.metadata["step"] for checkpoint in history] == [2, 1, 0, -1]
    assert [checkpoint.parent_config for checkpoint in history] == [
        *(checkpoint.config for checkpoint in history[1:]),
        None,
    ]


async def test_checkpoints_are_in_the_public_schema_although_the_role_is_named_recibo(postgres):
    url = create_test_database(postgres.url)
    await migrate_database(Settings(postgres_url=url))
    with psycopg.connect(url) as connection:
        cursor = connection.execute("select current_user, schemaname from pg_tables where tablename = 'checkpoints'")
        assert cursor.fetchall() == [("recibo", "public")]

"""Compressed checkpoints, and the events that share a row, are read exactly as they were written."""

import json
import random

import psycopg
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.conninfo import make_conninfo

from recibo_contracts.ids import generate_execution_id, generate_token
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.migrate import open_database
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, commit_batch
from recibo_platform.payloads.message_dictionary import PHRASES
from recibo_platform.payloads.references import encode_leaf, extract_leaf_content
from tests.support.cluster import create_test_database

FRAGMENTS = ["branch:to:", "__start__", '":"', ".suffix7", "\x01", "\x0e", "\t", "\n", "\\", '"', "ñ", "1", "messages"]


@pytest.fixture
async def sessions(postgres):
    url = create_test_database(postgres.url)
    async with open_database(Settings(postgres_url=url)) as database:
        with psycopg.connect(url, autocommit=True) as connection:
            yield database, connection


def insert_execution(connection):
    execution_id, token = generate_execution_id(), generate_token()
    connection.execute(
        "insert into recibo.executions (id, conversation_id, flow, status, runnable, token, labels, requested_by, "
        "traceparent, events) values (%s, %s, 'flow', 'running', false, %s, '{}', 'test', '', 0)",
        (execution_id, execution_id, token),
    )
    return execution_id, token


async def test_checkpoints_that_contain_phrases_and_control_characters_are_expanded_exactly(sessions):
    database, connection = sessions
    generator = random.Random(0)

    def generate_text():
        return "".join(generator.choices(FRAGMENTS, k=generator.randrange(4)))

    rows = []
    for index in range(200):
        thread_id, checkpoint_id = generate_text(), f"{index:03}{generate_text()}"
        values = {generate_text(): generate_text() for _ in range(5)}
        checkpoint = {"v": 4, "ts": "12:00+00:00", "id": checkpoint_id, "channel_values": values}
        metadata = {"source": "loop", "step": index, "parents": {}, "run_id": thread_id} | values
        keys = {"thread": thread_id, "ns": "", "id": checkpoint_id, "suffix": "suffix7"}
        rows.append(keys | {"checkpoint": checkpoint, "metadata": metadata})
    assert await commit_batch(database, [ExecutionCommit(*insert_execution(connection), checkpoints=rows)])
    stored = connection.execute("select checkpoint, metadata from recibo_langgraph.checkpoints order by checkpoint_id")
    assert stored.fetchall() == [(row["checkpoint"], row["metadata"]) for row in rows]


async def test_a_leaf_of_phrases_and_their_parts_is_expanded_exactly_by_python_and_by_sql(sessions):
    _, connection = sessions
    generator = random.Random(0)
    fragments = [*PHRASES, *(phrase[:-1] for phrase in PHRASES), b"\xc1", *(bytes([code]) for code in range(16))]
    contents = [b"additional_kwargs" + b"".join(generator.choices(fragments, k=12)) for _ in range(300)]
    leaves = list(map(encode_leaf, contents))
    assert {leaf[0] for leaf in leaves} == {0, 1}
    assert list(map(extract_leaf_content, leaves)) == contents
    rows = connection.execute("select recibo.expand_leaf(leaf) from unnest(%b::bytea[]) leaf", (leaves,))
    assert [content for (content,) in rows] == contents


async def test_an_applications_saver_shares_the_tables_but_cannot_read_a_compressed_checkpoint(postgres, sessions):
    database, connection = sessions
    checkpoint = empty_checkpoint()
    row = {"thread": "recibo", "ns": "", "id": checkpoint["id"], "suffix": "suffix7", "checkpoint": checkpoint}
    assert await commit_batch(
        database, [ExecutionCommit(*insert_execution(connection), checkpoints=[row | {"metadata": {"step": 1}}])]
    )
    url = make_conninfo(postgres.url, dbname=connection.info.dbname)
    async with AsyncPostgresSaver.from_conn_string(url) as saver:
        config = {"configurable": {"thread_id": "application", "checkpoint_ns": ""}}
        config = await saver.aput(config, checkpoint, {"step": 1}, {})
        assert (await saver.aget_tuple(config)).checkpoint["id"] == checkpoint["id"]
        assert [item.config async for item in saver.alist(None, filter={"step": 1})] == [config]
        with pytest.raises(TypeError):
            await saver.aget_tuple({"configurable": {"thread_id": "recibo"}})
        with pytest.raises(TypeError):
            await anext(saver.alist(None))


async def test_each_event_of_a_shared_row_has_its_own_number_page_and_delivery(sessions):
    database, connection = sessions
    execution_id, token = insert_execution(connection)
    await queries.sinks.register_sink(database, name="sink", types=["call.started"], replace=True)
    expected = []
    for event_count in (3, 1, 4):
        batch = [
            [("call.opened", "call.started")[index % 2], f"{execution_id}-{index}", {"text": "".join(FRAGMENTS)}]
            for index in range(event_count)
        ]
        expected += batch
        batches = [{"number": event_count, "events": batch}]
        commits = json.dumps([{"id": execution_id, "token": token, "events": event_count, "event_batches": batches}])
        empty_batches = dict.fromkeys(("blocks", "checkpoints", "blobs", "writes", "calls", "done"), "[]")
        await queries.orchestrator.commit_executions(
            database, commits=commits, payloads=bytearray(), windows="{}", **empty_batches
        )
    assert connection.execute("select number from recibo.events order by number").fetchall() == [(3,), (4,), (8,)]

    for after in range(8):
        page = await queries.views.list_events(database, id=execution_id, after=after, limit=2)
        assert [row.number for row in page] == list(range(1, 9))[after : after + 2]
        assert [[row.type, row.call_id, json.loads(row.detail)] for row in page] == expected[after : after + 2]
        for before in range(after + 1, 11):
            latest = await queries.overviews.list_latest_events(
                database, id=execution_id, after=after, before=before, types=None, call_id=None, limit=3
            )
            assert [row.number for row in latest] == list(range(min(before - 1, 8), after, -1))[:3]

    for number in (2, 6, 8):
        (delivery,) = await queries.sinks.lease_deliveries(
            database, sink="sink", execution_id=None, number=None, limit=10, lease_seconds=60
        )
        assert (delivery.number, [delivery.type, delivery.call_id]) == (number, expected[number - 1][:2])
        connection.execute("delete from recibo.deliveries where number = %s", (number,))
    assert not connection.execute("select from recibo.deliveries").rowcount


async def test_a_checkpoint_that_could_not_be_expanded_is_not_stored(sessions):
    database, connection = sessions
    row = {"thread": "thread", "ns": "", "id": "1", "suffix": "suffix7", "checkpoint": {"\x00": 1}, "metadata": {}}
    with pytest.raises(psycopg.errors.UntranslatableCharacter):
        await commit_batch(database, [ExecutionCommit(*insert_execution(connection), checkpoints=[row])])

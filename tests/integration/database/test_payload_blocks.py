"""Payloads that are stored as blocks in PostgreSQL: reads, ranges, rejected writes and key rotation."""

import random
import re
import statistics
from pathlib import Path

import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.conninfo import make_conninfo
from psycopg.errors import DataCorrupted, ObjectNotInPrerequisiteState

from recibo_contracts.errors import SetupError
from recibo_contracts.ids import generate_execution_id, generate_token
from recibo_platform.config.settings import Settings
from recibo_platform.database import block_rotation, queries
from recibo_platform.database import connection as connection_module
from recibo_platform.database.key_rotation import rotate_keys
from recibo_platform.database.migrate import open_database
from recibo_platform.database.payload_reader import StoredBlocks, resolve_references
from recibo_platform.encryption.encrypted_columns import ENCRYPTED_COLUMNS
from recibo_platform.encryption.keyring import Damaged
from recibo_platform.engine.calls.batch_commit import CheckpointTableRow, ExecutionCommit, commit_batch
from recibo_platform.payloads.cache import payload_cache
from recibo_platform.payloads.encoding import encode_payload
from recibo_platform.payloads.message_dictionary import PHRASES
from recibo_platform.payloads.references import REFERENCE_MARKER, PayloadReference, compute_scope
from tests.support.cluster import create_test_database
from tests.support.payloads.generators import ENCODERS, encode_json, generate_payload
from tests.support.payloads.keys import encryption_keys, generate_key  # noqa: F401

CONVERSATION_ID = "conversación"
PAYLOAD = generate_payload(7)


class PayloadDatabase:
    def __init__(self, database, settings):
        self.database, self.settings = database, settings

    async def execute_sql(self, query, *values):
        async with self.database.pool.connection() as connection:
            cursor = await connection.execute(query, values, binary=True)
            return await resolve_references(connection, await cursor.fetchall())

    async def insert_execution(self):
        execution_id, token = generate_execution_id(), generate_token()
        await self.execute_sql(
            "insert into recibo.executions (id, conversation_id, flow, status, runnable, token, labels, requested_by, "
            "traceparent) values (%s, %s, 'flow', 'running', false, %s, '{}', 'test', '') returning 1",
            *(execution_id, CONVERSATION_ID, token),
        )
        return execution_id, token

    async def write_payloads(self, payloads, thread_id=CONVERSATION_ID):
        assert await commit_batch(self.database, [build_commit(*await self.insert_execution(), payloads, thread_id)])

    async def read_payloads(self, expression="blob", *values):
        payload_cache.clear()
        return [
            payload
            for (payload,) in await self.execute_sql(
                f"select {expression} from checkpoint_blobs order by version", *values
            )
        ]

    async def count_blocks(self):
        return (await self.execute_sql("select count(*) from recibo.payload_blocks"))[0][0]


def build_commit(execution_id, token, payloads, thread_id=CONVERSATION_ID, stored_blocks=None):
    row = {"thread": thread_id, "ns": "", "channel": generate_token(), "type": "msgpack"}
    blobs = [CheckpointTableRow(row | {"version": f"{index:04}"}, data) for index, data in enumerate(payloads)]
    return ExecutionCommit(
        execution_id, token, blobs=blobs, stored_blocks=stored_blocks or StoredBlocks(CONVERSATION_ID)
    )


@pytest.fixture
async def payload_database(postgres, encryption_keys):  # noqa: F811
    settings = Settings(postgres_url=create_test_database(postgres.url), encryption_keys=encryption_keys)
    async with open_database(settings) as database:
        yield PayloadDatabase(database, settings)


async def test_compressed_message_keys_are_expanded_by_services_and_by_sql(payload_database):
    keys = b"additional_kwargs".join(PHRASES)
    texts = [b'"%b"' % random.Random(seed).randbytes(300).hex().encode() for seed in range(6)]
    payloads = [b"[" + gap.join(texts) + gap for gap in (PHRASES[3] * 3, keys, b"additional_kwargs\xc1\x00")]
    await payload_database.write_payloads(payloads)
    assert await payload_database.read_payloads() == payloads
    if not payload_database.settings.encryption_keys.get_secret_value():
        assert await payload_database.read_payloads("recibo.read_payload(blob)") == payloads
        assert await payload_database.execute_sql("select 1 from recibo.payload_blocks where get_byte(data, 0) = 1")
    assert not any(byte == 0xC1 or byte < len(PHRASES) for byte in b"".join(PHRASES))


async def test_every_payload_and_every_range_is_read_exactly(payload_database):
    payloads, generator = [generate_payload(seed) for seed in range(60)], random.Random(0)
    await payload_database.write_payloads(payloads)
    assert await payload_database.read_payloads() == payloads
    is_reference = await payload_database.read_payloads("recibo.is_payload_reference(blob)")
    assert sum(is_reference) > 30
    if not payload_database.settings.encryption_keys.get_secret_value():
        assert await payload_database.read_payloads("recibo.read_payload(blob)") == payloads
        assert await payload_database.read_payloads("recibo.get_payload_size(blob)") == list(map(len, payloads))
    for start, size in [(0, 401), *((generator.randrange(20_000), generator.randrange(9000)) for _ in range(10))]:
        expression = "case when recibo.is_payload_reference(blob) then recibo.slice_payload_reference(blob, %s, %s) end"
        assert await payload_database.read_payloads(expression, start, size) == [
            payload[start : start + size] if has_blocks else None
            for payload, has_blocks in zip(payloads, is_reference, strict=True)
        ]


async def test_a_fenced_commit_stores_no_block_and_no_other_commit_depends_on_it(payload_database):
    execution_id, _ = await payload_database.insert_execution()
    stored_blocks = StoredBlocks(CONVERSATION_ID)
    fenced_commit = build_commit(execution_id, generate_token(), [PAYLOAD], stored_blocks=stored_blocks)
    assert await commit_batch(payload_database.database, [fenced_commit]) == []
    assert (await payload_database.count_blocks(), stored_blocks.digests) == (0, set())
    valid_commit = build_commit(*await payload_database.insert_execution(), [PAYLOAD])
    assert len(await commit_batch(payload_database.database, [fenced_commit, valid_commit])) == 1
    assert await payload_database.read_payloads() == [PAYLOAD]


async def test_the_blocks_of_a_rolled_back_commit_are_sent_again(payload_database):
    execution, stored_blocks = await payload_database.insert_execution(), StoredBlocks(CONVERSATION_ID)
    with pytest.raises(RuntimeError):
        async with payload_database.database.transaction() as session:
            await commit_batch(session, [build_commit(*execution, [PAYLOAD], stored_blocks=stored_blocks)])
            raise RuntimeError
    commit = build_commit(*execution, [PAYLOAD], stored_blocks=stored_blocks)
    await commit_batch(payload_database.database, [commit])
    assert await payload_database.read_payloads() == [PAYLOAD]
    commit.mark_blocks_stored()
    assert len(stored_blocks.digests) == await payload_database.count_blocks()
    await commit_batch(payload_database.database, [build_commit(*execution, [PAYLOAD], stored_blocks=stored_blocks)])
    assert await payload_database.read_payloads() == [PAYLOAD, PAYLOAD]


def build_list_versions():
    return [encode_json([f"{index:0300}" for index in range(count)]) for count in range(100, 130)]


async def test_a_read_fetches_only_the_blocks_that_follow_a_cached_prefix(payload_database, monkeypatch):
    def assemble_and_record(reference, leaves, prefix):
        leaf_counts.append(len(leaves))
        return assemble_payload(reference, leaves, prefix)

    leaf_counts, assemble_payload = [], PayloadReference.assemble_payload
    versions, sql = build_list_versions(), "select blob from checkpoint_blobs where version = %s"
    await payload_database.write_payloads(versions)
    payload_cache.clear()
    monkeypatch.setattr(PayloadReference, "assemble_payload", assemble_and_record)
    for index, data in enumerate(versions):
        assert await payload_database.execute_sql(sql, f"{index:04}") == [[data]]
    assert statistics.median(leaf_counts) < leaf_counts[0] / 4


@pytest.mark.parametrize("is_erased", [False, True])
async def test_a_run_omits_the_blocks_of_a_cached_payload_only_if_they_are_still_stored(payload_database, is_erased):
    versions, stored_blocks = build_list_versions(), StoredBlocks(CONVERSATION_ID)
    await payload_database.write_payloads(versions[:1])
    for table in ("checkpoint_blobs", "recibo.payload_blocks") if is_erased else ("checkpoint_blobs",):
        await payload_database.execute_sql(f"delete from {table} returning 1")
    await payload_database.write_payloads([PAYLOAD])
    async with payload_database.database.pool.connection() as connection:
        cursor = await connection.execute("delete from checkpoint_blobs returning blob", binary=True)
        await resolve_references(connection, await cursor.fetchall(), stored_blocks=stored_blocks)
    known_digests = set(stored_blocks.digests)
    commit = build_commit(*await payload_database.insert_execution(), versions[1:2], stored_blocks=stored_blocks)
    await commit_batch(payload_database.database, [commit])
    commit.mark_blocks_stored()
    assert (len(stored_blocks.digests - known_digests) > 100) == is_erased
    assert await payload_database.read_payloads() == versions[1:2]


async def test_small_states_share_one_block_for_their_common_string(payload_database):
    text = random.Random(0).randbytes(400).hex()
    payloads = [encode({"count": count, "text": text, "x": "é" * count}) for encode in ENCODERS for count in (0, 200)]
    execution_id, token = await payload_database.insert_execution()
    stored_blocks = StoredBlocks(CONVERSATION_ID)
    fenced_commit = build_commit(execution_id, generate_token(), payloads, stored_blocks=stored_blocks)
    assert await commit_batch(payload_database.database, [fenced_commit]) == []
    commit = build_commit(execution_id, token, [*payloads, encode_json(["a"] * 300)], stored_blocks=stored_blocks)
    await commit_batch(payload_database.database, [commit])
    assert await payload_database.read_payloads() == [*payloads, encode_json(["a"] * 300)]
    assert await payload_database.read_payloads("recibo.is_payload_reference(blob)") == [True] * len(payloads) + [False]
    assert await payload_database.count_blocks() == 1
    if not payload_database.settings.encryption_keys.get_secret_value():
        assert (await payload_database.read_payloads("recibo.read_payload(blob)"))[:-1] == payloads


async def test_the_rows_of_another_thread_refer_to_no_block(payload_database):
    await payload_database.write_payloads([PAYLOAD], thread_id="other")
    assert (await payload_database.read_payloads(), await payload_database.count_blocks()) == ([PAYLOAD], 0)


async def test_a_missing_block_is_an_error(payload_database):
    await payload_database.write_payloads([PAYLOAD])
    await payload_database.execute_sql(
        "delete from recibo.payload_blocks where ctid = (select min(ctid) from recibo.payload_blocks) returning 1"
    )
    with pytest.raises(Damaged):
        await payload_database.read_payloads()


@pytest.mark.parametrize("expression", ["blob", "recibo.slice_payload_reference(blob, 3000, 10)"])
@pytest.mark.parametrize(
    ("condition", "byte_offset"),
    [("not recibo.is_payload_reference(data)", "length(data) - 1"), ("recibo.is_payload_reference(data)", "56")],
    ids=["leaf", "size in an inner block"],
)
async def test_a_corrupt_block_is_an_error(payload_database, expression, condition, byte_offset):
    await payload_database.write_payloads([PAYLOAD])
    await payload_database.execute_sql(
        f"update recibo.payload_blocks set data = set_byte(data, {byte_offset}, get_byte(data, {byte_offset}) # 1) "
        f"where {condition} returning 1"
    )
    is_encrypted = payload_database.settings.encryption_keys.get_secret_value()
    with pytest.raises(Damaged, match=None if is_encrypted else compute_scope(CONVERSATION_ID).hex()):
        await payload_database.read_payloads(expression)


@pytest.mark.parametrize("size", [5, 20, 36, 45])
@pytest.mark.parametrize(("table", "column"), [("recibo.calls", "input"), ("recibo.payload_blocks", "data")])
async def test_a_truncated_reference_or_inner_block_fails_only_its_row(payload_database, table, column, size):
    await payload_database.write_payloads([encode_json([f"{index:0300}" for index in range(40)])])
    execution_id, _ = await payload_database.insert_execution()
    ids = [f"{execution_id}-1", f"{execution_id}-2"]
    await payload_database.execute_sql(
        "insert into recibo.calls (id, number, name, done, receipt, state, priority, rank, input) "
        "select id, number, 'name', true, '{}', 'pending', 0, 0, case number when 1 then blob else '1' end "
        "from checkpoint_blobs, unnest(%s::text[]) with ordinality as c(id, number) returning 1",
        ids,
    )
    await payload_database.execute_sql(
        f"update {table} set {column} = substring({column} for {size}) "
        f"where recibo.is_payload_reference({column}) returning 1"
    )
    rows = await queries.calls.load_calls(
        payload_database.database, ids=ids, ids_with_input=ids, max_inline_bytes=100_000
    )
    assert {row.id: row.input for row in rows} == {ids[0]: None, ids[1]: b"1"}
    with pytest.raises(Damaged):
        await queries.calls.get_call_input(payload_database.database, id=ids[0])
    if not payload_database.settings.encryption_keys.get_secret_value():
        with pytest.raises(DataCorrupted):
            await payload_database.execute_sql("select recibo.read_payload(input) from recibo.calls")


async def copy_reference_to_other_columns(payload_database):
    """Copy the only blob to every other column that can contain a reference."""
    for statement in (
        "update recibo.executions set output = blob from checkpoint_blobs",
        "insert into recibo.inputs select id, output from recibo.executions",
        "insert into recibo.calls (id, number, name, receipt, state, input, requested, output, serialized_value) "
        "select id || '-1', 1, 'name', '{}', 'completed', output, output, output, output from recibo.executions",
        "insert into checkpoint_writes (thread_id, checkpoint_id, task_id, idx, channel, blob) "
        "select thread_id, '', '', 0, '', blob from checkpoint_blobs",
    ):
        await payload_database.execute_sql(f"{statement} returning 1")


async def rotate_to_key(payload_database, new_key, *old_keys):
    keys = ",".join([new_key, *old_keys])
    return await rotate_keys(Settings(postgres_url=payload_database.settings.postgres_url, encryption_keys=keys))


async def test_key_rotation_reencrypts_payloads_and_leaves_no_earlier_digest(payload_database):
    data = build_list_versions()[0]
    await payload_database.write_payloads([data])
    await copy_reference_to_other_columns(payload_database)
    values_sql = " union all ".join(
        f"select {column} as value from {table} where {column} is not null" for table, column in ENCRYPTED_COLUMNS
    )
    digests_sql = "select replace(digest::text, '-', '') from recibo.payload_blocks"
    current_key = payload_database.settings.encryption_keys.get_secret_value()
    for new_key in (generate_key(), "none", generate_key()):
        old_digests = {digest for (digest,) in await payload_database.execute_sql(digests_sql)}
        changed_count, damaged_count = await rotate_to_key(payload_database, new_key, current_key)
        assert (changed_count, damaged_count) == (len(old_digests) + 8, 0)
        assert await rotate_to_key(payload_database, new_key) == (0, 0)
        dump = str(await payload_database.execute_sql(f"select encode(value, 'hex') from ({values_sql}) v"))
        new_digests = {digest for (digest,) in await payload_database.execute_sql(digests_sql)}
        assert not [digest for digest in old_digests if digest in dump or digest in new_digests]
        # A later write finds the leaves under their new digests.
        blocks = encode_payload(data, compute_scope(CONVERSATION_ID)).blocks
        assert {digest.hex() for digest, block in blocks.items() if block[:5] != REFERENCE_MARKER} <= new_digests
        payload_cache.clear()
        references_sql = f"select value from ({values_sql}) v where recibo.get_payload_size(value) = {len(data)}"
        assert await payload_database.execute_sql(references_sql) == [[data]] * 8
        current_key = new_key


async def test_key_rotation_keeps_the_blocks_of_a_running_execution_until_it_parks(payload_database, monkeypatch):
    await payload_database.write_payloads([PAYLOAD])
    await payload_database.execute_sql("insert into recibo.leases values ('owner', '{}', 'infinity') returning 1")
    await payload_database.execute_sql("update recibo.executions set owner = 'owner' returning 1")
    digests_sql = "select digest from recibo.payload_blocks order by 1"
    digests = await payload_database.execute_sql(digests_sql)
    keys = generate_key(), payload_database.settings.encryption_keys.get_secret_value()
    monkeypatch.setattr(block_rotation, "RUNNING_TIMEOUT_SECONDS", 0)
    with pytest.raises(SetupError, match=CONVERSATION_ID):
        await rotate_to_key(payload_database, *keys)
    assert await payload_database.execute_sql(digests_sql) == digests
    await payload_database.execute_sql("update recibo.executions set owner = null returning 1")
    await rotate_to_key(payload_database, *keys)
    assert await payload_database.execute_sql(digests_sql) != digests
    assert await payload_database.read_payloads() == [PAYLOAD]


async def test_key_rotation_leaves_a_corrupt_leaf_detectable(payload_database):
    await payload_database.write_payloads([PAYLOAD])
    await payload_database.execute_sql(
        "update recibo.payload_blocks set data = data || 'x' where ctid = "
        "(select min(ctid) from recibo.payload_blocks where not recibo.is_payload_reference(data)) returning 1"
    )
    current_key = payload_database.settings.encryption_keys.get_secret_value()
    _, damaged_count = await rotate_to_key(payload_database, generate_key(), current_key)
    assert damaged_count == (1 if current_key else 0)
    with pytest.raises(Damaged):
        await payload_database.read_payloads()


async def test_langgraphs_saver_can_run_setup_but_cannot_write_through_the_views(payload_database):
    await payload_database.write_payloads([PAYLOAD])
    url = make_conninfo(
        payload_database.settings.postgres_url.get_secret_value(), options="-csearch_path=recibo_langgraph"
    )
    async with AsyncPostgresSaver.from_conn_string(url) as saver:
        await saver.setup()
        for view in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
            for statement in ("delete from {}", "update {} set type = ''", "insert into {} (type) values ('')"):
                with pytest.raises(ObjectNotInPrerequisiteState):
                    await saver.conn.execute(statement.format(view))
        with pytest.raises(ObjectNotInPrerequisiteState):
            await saver.adelete_thread(CONVERSATION_ID)
    assert await payload_database.read_payloads() == [PAYLOAD]


async def test_a_read_that_races_with_the_removal_of_its_conversation_finds_nothing(payload_database, monkeypatch):
    async def resolve_after_removal(*arguments, **options):
        for table in ("checkpoint_blobs", "recibo.payload_blocks"):
            await payload_database.execute_sql(f"delete from {table} returning 1")
        return await resolve_references(*arguments, **options)

    await payload_database.write_payloads([PAYLOAD])
    monkeypatch.setattr(connection_module, "resolve_references", resolve_after_removal)
    query = queries.calls.get_call_input.with_source("select blob from checkpoint_blobs")
    assert await payload_database.database.fetch(query, {}) == []


async def test_a_write_that_returns_a_damaged_payload_is_not_repeated(payload_database):
    await payload_database.write_payloads([PAYLOAD])
    await payload_database.execute_sql("delete from recibo.payload_blocks returning 1")
    query = queries.calls.get_call_input.with_source("update checkpoint_blobs set type = type || '+' returning blob")
    with pytest.raises(Damaged):
        await payload_database.database.fetch(query, {})
    assert await payload_database.read_payloads("type") == ["msgpack+"]


async def test_a_role_with_the_documented_grants_reads_payloads_through_the_views(payload_database):
    await payload_database.write_payloads([PAYLOAD])
    guide = (Path(__file__).parents[3] / "docs/guides/flows.md").read_text()
    role = f"reader_{random.randbytes(8).hex()}"
    async with payload_database.database.pool.connection() as connection, connection.transaction(force_rollback=True):
        await connection.execute(f"create role {role}")
        for grant in re.findall(r"^(grant .*) to reader;$", guide, re.MULTILINE):
            await connection.execute(f"{grant} to {role}")
        await connection.execute(f"set local role {role}")
        cursor = await connection.execute("select blob from recibo_langgraph.checkpoint_blobs", binary=True)
        assert await resolve_references(connection, await cursor.fetchall()) == [[PAYLOAD]]

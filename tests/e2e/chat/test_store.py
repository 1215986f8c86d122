"""The LangGraph Store through PgBouncer: encryption, erasure, retention and fencing."""

import base64
import os

import pytest
from langgraph.store.postgres import PostgresStore

from recibo_platform.config.settings import Settings
from recibo_platform.database import langgraph_store
from recibo_platform.database.connection import open_pool
from recibo_platform.database.migrate import migrate_database
from recibo_platform.engine import retention
from tests.e2e.chat.support import FLOWS
from tests.e2e.recovery.test_pgbouncer import PgBouncer
from tests.e2e.workflows.support import find_tables_containing
from tests.support.cli.subprocess_cli import SubprocessCli
from tests.support.cluster import Cluster, create_test_database
from tests.support.fake_external_service import Gate
from tests.support.waiting import wait_until

OLD_KEY, NEW_KEY = (base64.b64encode(os.urandom(32)).decode() for _ in range(2))
VALUES = {
    "a": {"n": 1, "kind": "x"},
    "b": {"n": 10, "kind": "y"},
    "c": {"n": 2, "kind": None},
    "d": {"n": True},
    "e": {},
}
FILTERS = [
    *({"kind": "x"}, {"kind": None}, {"kind": {"$ne": "x"}}, {"n": 1}, {"n": 1.0, "kind": "y"}),
    *({"n": {"$gt": 1}}, {"n": {"$lt": 2}}, {"n": {"$gte": 10, "$lte": 2}}),
]


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, postgres, nats):
    make_directory = tmp_path_factory.mktemp
    with (
        PgBouncer(make_directory("pgbouncer"), postgres) as server,
        Cluster(make_directory("mesh"), server.url, nats.url, FLOWS, ()) as mesh,
    ):
        mesh.env |= {"RECIBO_ENCRYPTION_KEYS": f"{OLD_KEY},{NEW_KEY}", "PROVIDER_URL": mesh.target.url}
        mesh.start()
        yield mesh


def build_put(namespace, key, value, **options):
    return ["aput", [namespace], {"key": key, "value": value, **options}]


def build_get(namespace, key):
    return ["aget", [namespace], {"key": key}]


def run_store_operations(mesh, *steps, **options):
    return mesh.client.run("store-operations", {"value": steps}, **options)["value"]


def run_rekey(mesh, keys):
    SubprocessCli(mesh.workspace_directory, mesh.env | {"RECIBO_ENCRYPTION_KEYS": keys})("rekey")


async def test_the_migration_creates_the_same_tables_as_langgraphs_postgres_store(postgres):
    def fetch_schema(url):
        columns = (
            "select column_name, data_type, is_nullable from information_schema.columns where table_name = 'store'"
        )
        indexes = "select indexdef from pg_indexes where tablename = 'store'"
        with PostgresStore.from_conn_string(url) as store:
            if url == langgraph_url:
                store.setup()
            queries = (columns, indexes, "select v from store_migrations")
            return [store.conn.execute(f"{query} order by 1").fetchall() for query in queries]

    recibo_url, langgraph_url = create_test_database(postgres.url), create_test_database(postgres.url)
    await migrate_database(Settings(postgres_url=recibo_url))
    assert fetch_schema(recibo_url) == fetch_schema(langgraph_url)


def test_items_and_contexts_are_encrypted_and_filters_match_encrypted_items(mesh, tag):
    secret = f"secret{tag}"
    run_store_operations(mesh, build_put(f"{tag}-own", "k", {"note": secret}), context={"note": secret})
    assert find_tables_containing(mesh, secret) == set()
    run_store_operations(mesh, *(build_put(tag, key, value) for key, value in VALUES.items()))
    matching_keys = run_store_operations(
        mesh, *(["asearch", [tag], {"filter": search_filter}] for search_filter in FILTERS)
    )
    with PostgresStore.from_conn_string(mesh.postgres_url) as langgraph_postgres_store:
        langgraph_postgres_store.conn.prepare_threshold = None
        run_rekey(mesh, f"none,{OLD_KEY},{NEW_KEY}")
        assert langgraph_postgres_store.get((f"{tag}-own",), "k").value == {"note": secret}
    assert matching_keys == [["a"], ["c", "d", "e"], ["b", "c", "d", "e"], ["a", "d"], [], ["b", "c"], ["a", "d"], []]
    run_rekey(mesh, f"{NEW_KEY},{OLD_KEY}")
    assert find_tables_containing(mesh, secret) == set()
    assert run_store_operations(mesh, build_get(f"{tag}-own", "k"), build_put(tag, "a", None), build_get(tag, "a")) == [
        {"note": secret},
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("k", {langgraph_store.ENCRYPTED_FIELD: "x"}, "marks an encrypted one"),
        ("k" * 2001, {}, "2,000 bytes"),
        ("a\0b", {}, "NUL"),
    ],
    ids=["reserved-field", "long", "nul"],
)
def test_an_invalid_item_fails_its_node_with_the_reason(mesh, tag, key, value, expected_message):
    assert (
        expected_message
        in mesh.client.start("store-operations", {"value": [build_put(tag, key, value)]}, wait=60).error.message
    )


async def test_an_item_expires(mesh, tag):
    run_store_operations(mesh, build_put(tag, "short-lived", {}, ttl=0.001), build_put(tag, "long-lived", {}, ttl=60))
    wait_until(lambda: run_store_operations(mesh, ["asearch", [tag], {"refresh_ttl": False}]) == [["long-lived"]])
    async with open_pool(Settings(postgres_url=mesh.postgres_url)) as database:
        await langgraph_store.delete_expired_items(database)
    assert mesh.execute_sql("select key from store where prefix = %s", tag) == [("long-lived",)]


def test_erasure_deletes_the_items_of_ended_conversations_and_skips_running_ones(mesh, tag):
    gate, labels = Gate(), {"customer": tag}
    mesh.target.enqueue_responses(f"{tag}/node", gate)
    run_store_operations(mesh, build_put(tag, "labelled", {}), conversation_id=tag, labels=labels)
    run_store_operations(mesh, build_put(tag, "next turn", {}), conversation_id=tag)
    run_store_operations(mesh, build_put(tag, "other customer", {}), labels={"customer": "another"})
    steps = [build_put(tag, "running", {}), ["visit", f"{tag}/node", {}]]
    running_id = mesh.client.start("store-operations", {"value": steps}, labels=labels).execution_id
    wait_until(lambda: mesh.target.list_handler_requests(f"{tag}/node"))
    mesh.client.erase(labels)
    assert mesh.execute_sql("select key from store where prefix = %s order by 1", tag) == [
        ("other customer",),
        ("running",),
    ]
    gate.open()
    mesh.wait_for_output(running_id)
    mesh.client.erase(labels)
    assert mesh.execute_sql("select key from recibo.item_writers where prefix = %s", tag) == [("other customer",)]


async def test_items_survive_retention_and_can_still_be_erased(mesh, tag):
    run_store_operations(mesh, build_put(tag, "k", {"n": 1}), labels={"customer": tag})
    run_store_operations(mesh, conversation_id=tag, labels={"customer": tag})
    run_store_operations(mesh, build_put(tag, "later turn", {}), conversation_id=tag, labels={"channel": "mail"})
    run_store_operations(mesh, build_put("retained", "other customer", {}), labels={"channel": "mail"})
    async with open_pool(Settings(postgres_url=mesh.postgres_url)) as database:
        await retention.prune_conversations(database, 0.000001, "")
    assert mesh.client.executions(labels={"customer": tag}).items == []
    assert mesh.execute_sql("select key from store where prefix = %s order by 1", tag) == [("k",), ("later turn",)]
    mesh.client.erase({"customer": tag})
    assert find_tables_containing(mesh, tag) == set()
    assert mesh.execute_sql("select key from store where prefix = 'retained'") == [("other customer",)]


async def test_a_stale_fencing_token_cannot_write_or_delete_items(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/node", gate := Gate())
    execution_id = mesh.start_flow("store-operations", value=[["visit", f"{tag}/node", {}]])
    gate.wait_until_reached()
    ((token,),) = mesh.execute_sql("select token from recibo.executions where id = %s", execution_id)
    async with open_pool(Settings(postgres_url=mesh.postgres_url)) as database:
        assert await langgraph_store.write_item(database, (execution_id, token), tag, "k", {"n": 1}, None)
        mesh.client.cancel(execution_id)
        for value in ({"n": 2}, None):
            assert not await langgraph_store.write_item(database, (execution_id, token), tag, "k", value, None)
    gate.open()
    assert run_store_operations(mesh, build_get(tag, "k")) == [{"n": 1}]

"""Erasure reaches all storage, needs its own role, and, like retention, respects legal holds."""

import asyncio
import base64
import json
from decimal import Decimal
from pathlib import Path
from threading import Event

import psycopg
import pytest
import redis

from recibo import ApiError, Client
from recibo_cli.dev_server.environment import build_token_entry
from recibo_cli.dev_server.infrastructure.servers import Redis
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import NotFound
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import open_pool
from recibo_platform.encryption.audit_keys import audit_keyring
from recibo_platform.engine import legal_holds, retention
from recibo_testing.fake_provider.server import Provider, Reply
from tests.e2e.workflows.support import find_tables_containing
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV
from tests.support.waiting import wait_until

AUDIT_KEY = base64.b64encode(bytes(range(32))).decode()
EXTRA_ROLES = {"erin": ["eraser"], "cleo": ["custodian"]}


@pytest.fixture(scope="module")
def provider():
    with Provider(lambda request: request.body["messages"][0]["content"]) as provider:
        yield provider


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def mesh(new_cluster, provider, redis_server):
    env = LONG_LEASE_ENV | {"RECIBO_AUDIT_KEYS": AUDIT_KEY, "RECIBO_REDIS_URL": redis_server.url}
    with new_cluster(Path(__file__).with_name("flows.py"), workers=(), env=env) as cluster:
        cluster.workspace["engines"] = {"main": provider.engine | {"cache": "1h"}}
        cluster.save_workspace()
        tokens = [build_token_entry(name, f"token-{name}", roles).model_dump() for name, roles in EXTRA_ROLES.items()]
        cluster.env["RECIBO_API_TOKENS"] = json.dumps([*json.loads(cluster.env["RECIBO_API_TOKENS"]), *tokens])
        cluster.start("gateway", *CORE_SERVICES)
        yield cluster


@pytest.fixture
async def database(mesh):
    """A pool on which the test runs retention itself, with the cluster's audit key."""
    audit_keyring.load_keys(AUDIT_KEY)
    async with open_pool(Settings(postgres_url=mesh.postgres_url), lock_timeout="60s") as database:
        yield database
    audit_keyring.load_keys("")


def run_execution(mesh, input, flow="storing", client=None, **options):
    execution_id = (client or mesh.client).start(flow, input, **options).execution_id
    mesh.wait_for_output(execution_id)
    wait_until_removable(mesh)
    return execution_id


def wait_until_removable(mesh):
    wait_until(lambda: not mesh.execute_sql("select 1 from recibo.executions where needs_finalization"))


def erase(mesh, **labels):
    """Return each execution's reason for refusal, or None if it was erased."""
    return {item.execution_id: item.refused for item in mesh.get_client_for("erin").erase(labels)}


def list_stored_ids(mesh, execution_ids):
    return {
        id for (id,) in mesh.execute_sql("select id from recibo.executions where id = any(%s)", list(execution_ids))
    }


def list_children(mesh, parent_id):
    return [item.execution_id for item in mesh.client.executions(parent_id=parent_id).items]


def is_cached(redis_server, text):
    with redis.Redis.from_url(redis_server.url) as client:
        return any(text.encode() in (client.get(key) or b"") for key in client.scan_iter(_type="string"))


def wait_for_log_entry(mesh, subject, action):
    query = "select entry::json from recibo.audit_entries where subject = %s and entry::json ->> 'name' = %s"
    return wait_until(lambda: mesh.execute_sql(query, subject, action))[0][0]


async def prune_conversations(database):
    cursor = ""
    while cursor is not None:
        _, cursor = await retention.prune_conversations(database, 0.000001, cursor)


def test_no_table_and_no_cache_entry_has_the_text_after_an_erasure(mesh, redis_server, tag):
    erased_text, retained_text = f"erased{tag}", f"retained{tag}"
    erased_id, _ = (
        run_execution(mesh, {"text": text, "thread": text, "item": text}, "modelling", labels={"customer": text})
        for text in (erased_text, retained_text)
    )
    expected_tables = {"public.checkpoints", "public.checkpoint_blobs", "public.store", "recibo.model_requests"}
    tables_before = find_tables_containing(mesh, erased_text)
    assert expected_tables <= tables_before and is_cached(redis_server, erased_text)
    # The migration finds the threads of earlier executions by this field.
    run_ids = "select distinct metadata ->> 'run_id' from recibo.expanded_checkpoints where thread_id = %s"
    assert mesh.execute_sql(run_ids, erased_text) == [(child_id,) for child_id in list_children(mesh, erased_id)]
    with pytest.raises(ApiError, match="needs the role eraser"):
        mesh.get_client_for("olga").erase({"customer": erased_text})

    mesh.get_replica("gateway").kill()  # The eviction must wait for a gateway.
    assert list(erase(mesh, customer=erased_text).values()) == [None, None]
    mesh.start_stopped_replicas()
    assert wait_for_log_entry(mesh, erased_id, "erase_execution")["by"] == "erin"
    assert find_tables_containing(mesh, erased_text) == set()
    wait_until(lambda: not is_cached(redis_server, erased_text))
    assert find_tables_containing(mesh, retained_text) >= expected_tables and is_cached(redis_server, retained_text)


def test_a_model_response_that_arrives_after_the_erasure_is_not_stored(mesh, provider, redis_server, monkeypatch, tag):
    hold_event = Event()
    monkeypatch.setattr(provider, "script", lambda request: Reply(tag, hold=hold_event))
    execution_id = mesh.client.start("modelling", {"text": tag}, labels={"customer": tag}).execution_id
    wait_until(lambda: provider.seen(tag))
    mesh.client.cancel(execution_id)
    wait_until(lambda: erase(mesh, customer=tag) == {execution_id: None})
    hold_event.set()
    gateway = mesh.get_replica("gateway")
    gateway.stop_child()  # A graceful stop waits for the request.
    mesh.start_stopped_replicas()
    assert (find_tables_containing(mesh, tag), is_cached(redis_server, tag)) == (set(), False)


async def test_a_model_response_that_is_saved_during_a_removal_is_not_stored(mesh, database, tag):
    execution_id = run_execution(mesh, {"text": "a"}, "modelling")
    ((call_id, record),) = mesh.execute_sql(
        "select call_id, record::text from recibo.model_requests where starts_with(call_id, %s)", execution_id
    )
    row = {"call_id": call_id, "id": tag, "attempt": "1", "digest": tag, "record": record, "match_keys": None}
    row |= {"payer": execution_id, "tokens": 1, "usd": Decimal(0), "response": tag.encode(), "open_seconds": None}
    waits = "select 1 from pg_stat_activity where datname = current_database() and wait_event = %s"
    with psycopg.connect(mesh.postgres_url) as removal:
        removal.execute("select from recibo.executions where id = %s for update", (execution_id,))
        removal.execute("delete from recibo.model_requests where call_id = %s", (call_id,))
        save = asyncio.create_task(
            queries.model_requests.save_model_request(
                database, prompt=None, continuation=None, continuation_keys=[tag], **row
            )
        )
        await asyncio.to_thread(wait_until, lambda: save.done() or mesh.execute_sql(waits, "transactionid"))
        removal.execute("delete from recibo.spending where execution_id = %s", (execution_id,))
        removal.execute("delete from recibo.calls where starts_with(id, %s)", (execution_id,))
        removal.execute("delete from recibo.executions where id = %s", (execution_id,))
    await save
    assert find_tables_containing(mesh, tag) == set()


async def test_a_hold_covers_the_conversation_children_and_forks_until_it_is_released(mesh, database, tag):
    options = {"labels": {"customer": tag}, "conversation_id": tag}
    held_id = run_execution(mesh, {"text": tag, "children": [{"text": tag, "children": [{"text": tag}]}]}, **options)
    (child_id,) = list_children(mesh, held_id)
    checkpoint_id = mesh.client.checkpoints(held_id).items[-1].id
    fork_id = mesh.client.fork(held_id, checkpoint_id, repeat_effects=True).execution_id
    mesh.wait_for_output(fork_id)
    later_turn_id = run_execution(mesh, {"text": tag, "children": []}, **options)
    covered_ids = {held_id, child_id, *list_children(mesh, child_id), fork_id, later_turn_id}
    unrelated_id = run_execution(mesh, {"text": tag}, labels={"customer": tag})

    cli = InProcessCli(
        mesh.workspace_directory, {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-cleo"}
    )
    for _ in range(2):
        cli("holds", "place", "case-1", "--execution", held_id)
    assert "selects other executions" in cli("holds", "place", "case-1", "--label", "a=b", code=1).stderr
    assert all(text in cli("holds", "list").stdout for text in ("case-1", "cleo"))
    refusal = "The legal hold 'case-1' covers this execution."
    assert erase(mesh, customer=tag) == dict.fromkeys(covered_ids, refusal) | {unrelated_id: None}
    await prune_conversations(database)
    assert list_stored_ids(mesh, covered_ids) == covered_ids
    with pytest.raises(ApiError, match="needs the role custodian"):
        mesh.get_client_for("erin").release_hold("case-1")

    cli("holds", "release", "case-1")
    assert erase(mesh, customer=tag) == dict.fromkeys(covered_ids)
    entries = [wait_for_log_entry(mesh, "hold:case-1", action) for action in ("place_hold", "release_hold")]
    assert [(entry["by"], entry["detail"]) for entry in entries] == [("cleo", {"execution_id": held_id})] * 2


def test_a_hold_on_a_child_covers_its_parent_but_not_its_sibling(mesh, tag):
    parent_id = run_execution(mesh, {"text": tag, "children": [{"text": "a"}, {"text": "b"}]}, labels={"batch": tag})
    held_id, sibling_id = list_children(mesh, parent_id)
    mesh.client.place_hold(tag, execution_id=held_id)
    assert [id for id, refusal in erase(mesh, batch=tag).items() if not refusal] == [sibling_id]
    assert list_stored_ids(mesh, (parent_id, held_id)) == {parent_id, held_id}


def test_a_hold_by_label_covers_later_executions_of_its_tenant_and_their_shared_data(mesh, tag):
    with (
        Client(mesh.client.url, "token-root", tenant="acme") as acme,
        Client(mesh.client.url, "token-root", tenant="globex") as globex,
    ):
        acme.place_hold(tag, labels={"customer": tag})
        held_id = run_execution(mesh, {"text": "a", "thread": tag, "item": tag}, client=acme, labels={"customer": tag})
        other_tenants_id = run_execution(mesh, {"text": "b"}, client=globex, labels={"customer": tag})
        assert {id: bool(refusal) for id, refusal in erase(mesh, customer=tag).items()} == {
            held_id: True,
            other_tenants_id: False,
        }
        assert globex.list_holds().items == []
        with pytest.raises(ApiError, match="There is no hold"):
            globex.release_hold(tag)
        with pytest.raises(ApiError, match="There is no execution"):
            globex.place_hold(tag, execution_id=held_id)

        thread_sharer_id = run_execution(mesh, {"text": "c", "thread": tag}, client=acme, labels={"sharer": tag})
        item_sharer_id = run_execution(mesh, {"text": "d", "item": tag}, client=acme, labels={"sharer": tag})
        refusals = erase(mesh, sharer=tag)
        assert (bool(refusals[thread_sharer_id]), refusals[item_sharer_id]) == (True, None)
        assert mesh.execute_sql("select 1 from store where key = %s", tag)
        acme.release_hold(tag)
        assert [item.refused for item in acme.erase({"sharer": tag})] == [None]
    assert not mesh.execute_sql("select 1 from store where key = %s", tag)
    assert not mesh.execute_sql("select 1 from checkpoints where thread_id = %s", tag)


async def test_retention_deletes_a_subgraphs_thread_with_its_last_conversation(mesh, database, tag):
    _, held_id = (run_execution(mesh, {"text": tag, "thread": tag}) for _ in range(2))
    mesh.client.place_hold(tag, execution_id=held_id)
    await prune_conversations(database)
    assert mesh.execute_sql("select conversation_id from recibo.subgraph_threads where thread_id = %s", tag) == [
        (held_id,)
    ]
    assert mesh.execute_sql("select 1 from checkpoints where thread_id = %s", tag)
    mesh.client.release_hold(tag)
    await prune_conversations(database)
    assert not mesh.execute_sql("select 1 from checkpoints where thread_id = %s", tag)


@pytest.mark.parametrize("is_hold_first", [True, False])
async def test_a_hold_and_a_concurrent_removal_never_both_succeed(mesh, database, tag, is_hold_first):
    execution_id = run_execution(mesh, {"text": tag})
    body, custodian = http.PlaceHold(name=tag, execution_id=execution_id), Principal(name="cleo", roles=())
    operations = [legal_holds.place_hold(database, body, custodian), prune_conversations(database)]
    # The first operation stops at a table that it writes last, and the second must then wait for the first.
    waits = "select 1 from pg_stat_activity where datname = current_database() and wait_event = %s"
    tasks = []
    with psycopg.connect(mesh.postgres_url) as blocker:
        blocker.execute(f"lock table {'recibo.legal_holds' if is_hold_first else 'recibo.signals'} in share mode")
        for operation, wait_event in zip(
            operations[:: 1 if is_hold_first else -1], ("relation", "advisory"), strict=True
        ):
            tasks.append(asyncio.create_task(operation))
            await asyncio.to_thread(wait_until, lambda wait_event=wait_event: mesh.execute_sql(waits, wait_event))
    errors = [
        type(result) for result in await asyncio.gather(*tasks, return_exceptions=True) if isinstance(result, Exception)
    ]
    assert (list_stored_ids(mesh, [execution_id]), errors) == (
        ({execution_id}, []) if is_hold_first else (set(), [NotFound])
    )

"""The Store's routes, semantic index and time to live, through the real SDK and through graphs."""

import json
import re
import sys
from pathlib import Path

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph_sdk.errors import PermissionDeniedError, UnprocessableEntityError

from recibo_cli.dev_server.environment import build_token_entry
from tests.integration.agent_server import catalog_flows
from tests.support.cluster import LONG_LEASE_ENV

PROJECT = {
    "store": {
        "index": {"embed": "./flows.py:embed_topics", "dims": 3, "fields": ["text"]},
        "ttl": {"default_ttl": 60, "refresh_on_read": False, "sweep_interval_minutes": 5},
        "path": "./custom.py:store",
    }
}


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(Path(catalog_flows.__file__), workers=(), env=LONG_LEASE_ENV) as cluster:
        (cluster.workspace_directory / "langgraph.json").write_text(json.dumps(PROJECT))
        tokens = json.loads(cluster.env["RECIBO_API_TOKENS"])
        tokens.append(build_token_entry("acme", "token-acme", ["*"]).model_dump() | {"tenant": "acme.example"})
        tokens.append(build_token_entry("limited", "token-limited", ["operator:memory"]).model_dump())
        cluster.env["RECIBO_API_TOKENS"] = json.dumps(tokens)
        cluster.start()
        yield cluster


def run_operations(mesh, *operations, flow="memory", principal="root"):
    execution = mesh.get_client_for(principal).start(flow, {"operations": operations})
    return mesh.wait_for_output(execution.execution_id)["results"]


def search_scores(sdk, namespace, query, **options):
    items = sdk.store.search_items(namespace, query=query, **options)["items"]
    return [(item["key"], item["score"] and round(item["score"], 3)) for item in items]


def test_only_the_unsupported_setting_is_reported(mesh):
    assert re.findall(r"`(store[.\w]*)` has no effect", mesh.read_service_logs()) == ["store.path"]


def test_items_are_written_read_filtered_and_deleted(sdk, tag):
    for amount in (5, 20, 100):
        sdk.store.put_item([tag, "invoices"], str(amount), {"amount": amount, "rate": 0.1})
    item = sdk.store.get_item([tag, "invoices"], "20")
    assert (item["namespace"], item["key"], item["value"]) == ([tag, "invoices"], "20", {"amount": 20, "rate": 0.1})
    found = sdk.store.search_items([tag], filter={"amount": {"$gte": 20}})["items"]
    assert [item["key"] for item in found] == ["100", "20"]
    sdk.store.delete_item([tag, "invoices"], "20")
    assert sdk.store.get_item([tag, "invoices"], "20") is None


@pytest.mark.parametrize(
    "options",
    [{}, {"max_depth": 2}, {"suffix": ["x"]}, {"suffix": ["a", "*"]}, {"limit": 2, "offset": 1}],
)
def test_namespaces_are_listed_as_in_langgraph(sdk, tag, options):
    reference = InMemoryStore()
    for namespace in [(tag,), (tag, "a", "x"), (tag, "a", "y"), (tag, "b", "x"), (f"{tag}z", "x")]:
        reference.put(namespace, "k", {})
        sdk.store.put_item(namespace, "k", {})
    for prefix in ([tag], [tag, "*", "x"]):
        expected = [list(namespace) for namespace in reference.list_namespaces(prefix=prefix, **options)]
        assert sdk.store.list_namespaces(prefix, **options)["namespaces"] == expected


def test_a_query_ranks_items_by_similarity_in_the_api_and_in_a_graph(mesh, sdk, tag):
    sdk.store.put_item([tag], "tea", {"text": "green tea", "kind": "drink"})
    run_operations(mesh, ["aput", [tag], {"key": "both", "value": {"text": "tea on a bike"}}])
    sdk.store.put_item([tag], "neither", {"text": "lives upstairs"})
    assert search_scores(sdk, [tag], "tea") == [("tea", 1), ("both", 0.707), ("neither", 0)]
    assert search_scores(sdk, [tag], "tea", offset=1, limit=1) == [("both", 0.707)]
    assert search_scores(sdk, [tag], "bike", filter={"kind": "drink"}) == [("tea", 0)]
    assert run_operations(mesh, ["asearch", [tag], {"query": "tea", "limit": 1}]) == [[["tea", 1]]]


def test_an_item_selects_its_fields_and_an_overwrite_replaces_its_embeddings(sdk, tag):
    sdk.store.put_item([tag], "excluded", {"text": "jazz"}, index=False)
    sdk.store.put_item([tag], "listed", {"text": "bike", "likes": ["tea", "jazz"]}, index=["likes[*]"])
    assert search_scores(sdk, [tag], "jazz") == [("listed", 1), ("excluded", None)]
    sdk.store.put_item([tag], "excluded", {"text": "jazz"})
    sdk.store.put_item([tag], "listed", {"text": "bike", "likes": ["jazz"]})
    assert search_scores(sdk, [tag], "jazz") == [("excluded", 1), ("listed", 0)]


def test_a_search_embeds_earlier_items_once_and_skips_those_that_the_model_rejects(mesh, sdk, tag):
    insert = "insert into store (prefix, key, value) values (%s, %s, jsonb_build_object('text', %s::text))"
    for key in ("tea", "unembeddable", "jazz"):
        mesh.execute_sql(insert, tag, key, f"{key} {tag}")
    for _ in range(2):
        assert search_scores(sdk, [tag], "tea") == [("tea", 1), ("jazz", 0), ("unembeddable", None)]
    assert sys.modules["flows"].embedded_texts.count(f"tea {tag}") == 1
    update = """update store set value = '{"text": "jazz"}', updated_at = now() where prefix = %s and key = 'tea'"""
    mesh.execute_sql(update, tag)
    assert dict(search_scores(sdk, [tag], "jazz"))["tea"] == 1


def test_a_graph_with_an_indexed_in_memory_store_uses_its_own_model(mesh, sdk, tag):
    sdk.store.put_item([tag], "short", {"text": "a"})
    sdk.store.put_item([tag], "long", {"text": "tea " * 20})
    ((best_match,),) = run_operations(mesh, ["asearch", [tag], {"query": "tea", "limit": 1}], flow="indexed")
    assert best_match[0] == "short"
    assert search_scores(sdk, [tag], "tea", limit=1) == [("long", 1)]


def test_the_default_ttl_applies_unless_a_write_sets_its_own(mesh, sdk, tag):
    sdk.store.put_item([tag], "api", {})
    sdk.store.put_item([tag], "own", {}, ttl=5)
    writes = [
        ["aput", [tag], {"key": "graph", "value": {}}],
        ["aput", [tag], {"key": "none", "value": {}, "ttl": None}],
    ]
    run_operations(mesh, *writes)
    rows = mesh.execute_sql("select key, ttl_minutes from store where prefix = %s", tag)
    assert dict(rows) == {"api": 60, "own": 5, "graph": 60, "none": None}

    mesh.execute_sql("update store set expires_at = now() + interval '10 minutes' where prefix = %s", tag)
    refreshed_keys = "select key from store where prefix = %s and expires_at > now() + interval '30 minutes'"
    sdk.store.search_items([tag])
    run_operations(mesh, ["aget", [tag], {"key": "graph"}])
    sdk.store.get_item([tag], "api", refresh_ttl=True)
    assert mesh.execute_sql(refreshed_keys, tag) == [("api",)]
    sdk.store.search_items([tag], refresh_ttl=True)
    assert sorted(mesh.execute_sql(refreshed_keys, tag)) == [("api",), ("graph",)]

    mesh.execute_sql("update store set expires_at = now() where prefix = %s", tag)
    assert sdk.store.get_item([tag], "api") is None
    assert sdk.store.search_items([tag], query="tea")["items"] == sdk.store.list_namespaces([tag])["namespaces"] == []


@pytest.mark.parametrize("principal", ["sam", "limited"])
def test_a_starter_or_a_role_limited_to_a_flow_cannot_reach_the_store(sdk, connect, tag, principal):
    sdk.store.put_item([tag], "k", {"text": "secret"})
    store = connect(principal).store
    for request in (
        lambda: store.get_item([tag], "k"),
        lambda: store.search_items([]),
        lambda: store.list_namespaces(),
        lambda: store.put_item([tag], "k", {}),
        lambda: store.delete_item([tag], "k"),
    ):
        with pytest.raises(PermissionDeniedError, match="items of all users"):
            request()
    assert connect("vic").store.get_item([tag], "k")["value"] == {"text": "secret"}
    with pytest.raises(PermissionDeniedError):
        connect("vic").store.delete_item([tag], "k")


def test_a_tenant_has_its_own_items_and_assistants(mesh, sdk, connect, tag):
    tenant = connect("acme")
    sdk.store.put_item([tag], "shared key", {"text": "jazz"})
    tenant.store.put_item([tag], "shared key", {"text": "tea"})
    tenant.store.put_item([tag, "acme"], "k", {"text": "bike"})
    assert tenant.store.get_item([tag], "shared key")["value"] == {"text": "tea"}
    assert search_scores(tenant, [], "tea") == [("shared key", 1), ("k", 0)]
    assert tenant.store.list_namespaces()["namespaces"] == [[tag], [tag, "acme"]]
    assert run_operations(mesh, ["asearch", [], {"query": "bike", "limit": 1}], principal="acme") == [[["k", 1]]]
    assert sdk.store.list_namespaces(suffix=[tag, "acme"])["namespaces"] == []
    assert [item["value"] for item in sdk.store.search_items([], limit=1)["items"]] == [{"text": "jazz"}]
    with pytest.raises(UnprocessableEntityError, match="reserved prefix"):
        sdk.store.search_items(["recibo-tenant:acme:example"])

    assistant_id = sdk.assistants.create("greet", name="No tenant", metadata={"tag": tag})["assistant_id"]
    tenant.assistants.create("greet", name="Acme", metadata={"tag": tag}, assistant_id=assistant_id)
    assert [found["name"] for found in tenant.assistants.search(metadata={"tag": tag})] == ["Acme"]
    assert sdk.assistants.get(assistant_id)["name"] == "No tenant"


@pytest.mark.parametrize(
    "send_request",
    [
        lambda store: store.put_item([], "k", {}),
        lambda store: store.put_item(["a", ""], "k", {}),
        lambda store: store.put_item(["a"], "k", {"text": "\0"}),
        lambda store: store.put_item(["a"], "k", {}, ttl=-1),
        lambda store: store.search_items(["a.b"]),
        lambda store: store.search_items(["a"], filter={"n": {"$in": [1]}}),
        lambda store: store.search_items(["a"], filter={"n": "\0"}),
    ],
)
def test_an_invalid_request_is_rejected(sdk, send_request):
    with pytest.raises(UnprocessableEntityError):
        send_request(sdk.store)

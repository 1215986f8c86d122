"""The Store's semantic index on PostgreSQL: its ranking, encryption, its models, and a server without pgvector."""

import contextlib
import json
import random
import sys

import psycopg
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from langgraph.graph import START, StateGraph
from langgraph.store.base import SearchOp
from langgraph.store.memory import InMemoryStore

from recibo.testing import Mesh
from recibo_contracts.errors import InvalidPayload, SetupError
from recibo_orchestrator.langgraph_integration.store import load_store_config, open_store_factory
from recibo_platform.config.settings import Settings
from recibo_platform.database.key_rotation import rotate_keys
from recibo_platform.database.langgraph_store import write_item
from recibo_platform.database.migrate import open_database
from recibo_platform.encryption.keyring import keyring
from tests.support.cluster import create_test_database
from tests.support.operations.roles import create_role, execute_statements
from tests.support.payloads.keys import generate_key

pytestmark = pytest.mark.filterwarnings("ignore:'asyncio.iscoroutinefunction':DeprecationWarning")

EMBEDDERS_SOURCE = """
from langchain_core.embeddings import DeterministicFakeEmbedding

def embed_sync(texts):
    return [[len(text), 1] for text in texts]

async def embed_async(texts):
    return [[1, len(text)] for text in texts]

instance, text = DeterministicFakeEmbedding(size=2), 1
"""


def embed_randomly(texts):
    return [[rng.uniform(-1, 1) for _ in range(8)] for rng in map(random.Random, texts)]


def create_indexed_store():
    return InMemoryStore(index={"dims": 8, "embed": embed_randomly, "fields": ["title", "notes[*]"]})


@contextlib.asynccontextmanager
async def open_stores(url, tmp_path, compiled_store, keys=""):
    settings = Settings(postgres_url=url, encryption_keys=keys)
    config = load_store_config(tmp_path / "recibo.yaml", [compiled_store])
    try:
        async with open_database(settings) as database, open_store_factory(settings, database, config) as stores:
            yield stores
    finally:
        keyring.load_keys("")


async def search_items(stores, query, **options):
    embedding = await stores.indexer.prepare_search(stores.api_model, ("items",), query)
    return await stores.reader.read(SearchOp(("items",), query=query, **options), None, embedding)


async def test_the_ranking_equals_langgraphs_before_and_after_encryption_and_key_rotation(postgres, tmp_path):
    url, reference, first_key, second_key = (
        create_test_database(postgres.url),
        create_indexed_store(),
        generate_key(),
        generate_key(),
    )

    async def check_ranking(keys):
        async with open_stores(url, tmp_path, reference, keys) as stores:
            for options in ({"limit": 100}, {"filter": {"n": {"$gt": 20}}, "offset": 3}):
                found = await search_items(stores, "query", **options)
                expected = reference.search(("items",), query="query", **options)
                assert [item.key for item in found] == [item.key for item in expected]
                assert [item.score for item in found] == pytest.approx([item.score for item in expected], abs=1e-5)

    def list_embeddings(column):
        with psycopg.connect(url) as connection:
            return {row for (row,) in connection.execute(f"select {column}::text from recibo.item_embeddings")} - {None}

    async with open_stores(url, tmp_path, None) as stores:  # The items predate the index.
        for n in range(70):
            value, index = {"n": n, "title": f"t{n}", "notes": [f"{n}-{k}" for k in range(n % 3)]}, None if n else False
            reference.put(("items",), str(n), value, index)
            await write_item(stores.database, None, "items", str(n), value, None, index)
        assert [(item.key, item.score) for item in await search_items(stores, "query", limit=1)] == [("69", None)]
    await check_ranking("")
    await rotate_keys(Settings(postgres_url=url, encryption_keys=first_key))
    await check_ranking(first_key)
    assert list_embeddings("embedding") == set()
    ciphertexts = list_embeddings("encrypted_embedding")
    await rotate_keys(Settings(postgres_url=url, encryption_keys=f"{second_key},{first_key}"))
    rotated_ciphertexts = list_embeddings("encrypted_embedding")
    assert len(rotated_ciphertexts) == len(ciphertexts) > 0 and not rotated_ciphertexts & ciphertexts
    await check_ranking(second_key)


async def test_only_a_store_with_an_index_needs_pgvector(postgres, tmp_path):
    # With this setting, the server finds no extension's control file.
    url = f"{create_test_database(postgres.url)}?options=-c%20extension_control_path%3D/nonexistent"
    async with open_stores(url, tmp_path, InMemoryStore()) as stores:
        await write_item(stores.database, None, "items", "k", {}, None)
        assert [item.key for item in await search_items(stores, "query")] == ["k"]
    with pytest.raises(SetupError, match="doesn't have the extension pgvector"):
        async with open_stores(url, tmp_path, create_indexed_store()):
            pass


async def test_a_role_that_cannot_create_pgvector_is_told_the_statement(postgres, tmp_path, tag):
    admin_url = create_test_database(postgres.url)
    url = create_role(admin_url, role := f"role_{tag}")
    execute_statements(admin_url, f"alter database {admin_url.rpartition('/')[2]} owner to {role}")
    with pytest.raises(SetupError, match="As an administrator, run `create extension vector;`"):
        async with open_stores(url, tmp_path, create_indexed_store()):
            pass
    execute_statements(
        admin_url, f"create schema other; grant usage on schema other to {role}; create extension vector schema other"
    )
    async with open_stores(url, tmp_path, create_indexed_store()) as stores:
        await write_item(stores.database, None, "items", "k", {"title": "query"}, None)
        assert [item.score for item in await search_items(stores, "query")] == [pytest.approx(1)]


@pytest.fixture
def load_model(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "embedders.py").write_text(EMBEDDERS_SOURCE)

    def load(embed, dims=2):
        (tmp_path / "langgraph.json").write_text(json.dumps({"store": {"index": {"embed": embed, "dims": dims}}}))
        return load_store_config(tmp_path / "recibo.yaml", []).project_model

    yield load
    sys.modules.pop("embedders", None)


async def test_embed_is_a_function_or_an_embeddings_object(load_model):
    models = [load_model(path) for path in ("./embedders.py:embed_sync", "embedders:embed_async", "embedders:instance")]
    vectors = [await model.embed_query("abc") for model in models]
    assert vectors == [[3, 1], [1, 3], sys.modules["embedders"].instance.embed_query("abc")]
    assert len({model.index_id for model in models}) == 3
    with pytest.raises(InvalidPayload, match="2 dimensions, but `dims` is 3"):
        await load_model("./embedders.py:embed_sync", dims=3).embed_query("abc")


async def test_embed_names_a_provider_and_its_model(load_model, monkeypatch):
    async def create_embeddings(request):
        assert (await request.json())["model"] == "small"
        return web.json_response({"data": [{"index": 0, "embedding": [0.5, 2]}]})

    (app := web.Application()).router.add_post("/embeddings", create_embeddings)
    async with LoopbackServer(app) as server:
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setenv("OPENAI_API_BASE", str(server.make_url("")))
        model = load_model("openai:small")
        model.embeddings.check_embedding_ctx_length = False  # The check would download a tokenizer.
        assert await model.embed_query("abc") == [0.5, 2]


@pytest.mark.parametrize(
    ("embed", "dims", "expected_message"),
    [
        ("./missing.py:embed", 2, "there is no file"),
        ("./embedders.py:text", 2, "is a int"),
        ("unknown:model", 2, "Can't load 'unknown:model'"),
        ("./embedders.py:embed_sync", None, "store.index.dims"),
    ],
)
def test_an_invalid_index_is_rejected_at_start(load_model, embed, dims, expected_message):
    with pytest.raises(SetupError, match=expected_message):
        load_model(embed, dims)


def test_the_test_kit_ranks_with_the_index_of_a_graph():
    reference = create_indexed_store()

    def search(state, runtime):
        return {"keys": [item.key for item in runtime.store.search(("items",), query="query")]}

    graph = StateGraph(dict).add_node(search).add_edge(START, "search").compile(store=create_indexed_store())
    with Mesh(flows={"f": graph}) as mesh:
        for n in range(8):
            for store in (reference, mesh.graph_store):
                store.put(("items",), str(n), {"title": f"t{n}"}, None if n else False)
        assert mesh.start("f").output == {"keys": [item.key for item in reference.search(("items",), query="query")]}

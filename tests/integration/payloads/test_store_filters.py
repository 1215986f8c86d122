"""A Store search on PostgreSQL finds the items that LangGraph's `InMemoryStore` finds."""

import random

import psycopg
import pytest
from langgraph.store.base import SearchOp
from langgraph.store.memory import InMemoryStore
from psycopg.types.json import Jsonb

from recibo_platform.config.settings import Settings
from recibo_platform.database.langgraph_store_filters import matches_conditions, parse_filter
from recibo_platform.database.migrate import migrate_database
from recibo_platform.database.store_reader import StoreReader
from tests.support.cluster import create_test_database

NUMBERS = [-3, 0, 1, 1.0, 2.5, 5, 20, 100, 1500, 1e21, True, False, "20", "19.90", "-1e2"]
SCALARS = [*NUMBERS, None, "", "a", "it's 100%", "é", "true"]
KEYS = ["a", "b", "a.b", "0", "%s'"]


def generate_value(rng, depth=2):
    kind = rng.choice(["scalar", "scalar", "list", "dict"]) if depth else "scalar"
    if kind == "list":
        return [generate_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == "dict":
        return {key: generate_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(3))}
    return rng.choice(SCALARS)


def generate_filter(rng, value):
    """Return a filter with the structure of `value`, so that many filters match something."""
    choice = rng.random()
    if choice < 0.2:
        return {rng.choice(["$eq", "$ne"]): value}
    if isinstance(value, dict):
        return {key: generate_filter(rng, member) for key, member in value.items() if rng.random() < 0.8}
    if isinstance(value, list):
        return [generate_filter(rng, item) for item in value]
    if choice < 0.7:
        operators = rng.sample(["$gt", "$gte", "$lt", "$lte", "$ne"], rng.randint(1, 2))
        return {name: rng.choice(NUMBERS) for name in operators}
    return value


def matches_in_memory(value, filter):
    (store := InMemoryStore()).put(("items",), "key", value)
    try:
        return bool(store.search(("items",), filter=filter))
    except TypeError, ValueError:  # A range operator was applied to a non-numeric value.
        return False


@pytest.fixture
async def search(postgres):
    settings = Settings(postgres_url=(url := create_test_database(postgres.url)))
    await migrate_database(settings)
    reader = StoreReader(settings, None)

    def insert_items(prefix, values):
        with psycopg.connect(url) as connection:
            rows = [(prefix, key, Jsonb(value)) for key, value in values.items()]
            connection.cursor().executemany("insert into store (prefix, key, value) values (%s, %s, %s)", rows)

    async def search_keys(namespace, filter, limit=1000):
        return {item.key for item in await reader.read(SearchOp(namespace, filter, limit, refresh_ttl=False))}

    yield insert_items, search_keys
    await reader.close()


async def test_generated_filters_match_the_same_items(search):
    (insert_items, search_keys), rng = search, random.Random(16)
    values = {str(index): {key: generate_value(rng) for key in rng.sample(KEYS, 3)} for index in range(40)}
    insert_items("items", values)
    selective_count = 0
    for _ in range(300):
        key = rng.choice(KEYS)
        filter = {key: generate_filter(rng, rng.choice(list(values.values())).get(key))}
        expected = {key for key, value in values.items() if matches_in_memory(value, filter)}
        assert await search_keys(("items",), filter) == expected, filter
        assert {key for key, value in values.items() if matches_conditions(value, parse_filter(filter))} == expected
        selective_count += 0 < len(expected) < len(values)
    assert selective_count > 150


async def test_dates_compare_as_text_within_the_namespace(search):
    insert_items, search_keys = search
    insert_items("a.b", {"old": {"on": "2026-12-31"}, "new": {"on": "2027-01-02"}, "number": {"on": 3000}})
    insert_items("ab", {"other": {"on": "2027-01-02"}})
    filter = {"on": {"$gte": "2027-01-01"}}
    assert await search_keys(("a",), filter) == await search_keys(("a", "b"), filter) == {"new"}
    assert await search_keys((), filter) == {"new", "other"}
    assert len(await search_keys((), filter, limit=1)) == 1
    with pytest.raises(ValueError, match=r"Unsupported operator: \$in"):
        await search_keys((), {"on": {"$in": []}})

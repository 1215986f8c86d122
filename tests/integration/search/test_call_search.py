"""For each combination of filters, the pages of a search contain exactly the calls that a full scan finds."""

import itertools
import json
from datetime import timedelta

import psycopg
import pytest

from benchmarks.queries import ledger_rows
from recibo_contracts.http.search import CallSelection
from recibo_contracts.ids import hash_parts
from recibo_contracts.tenants import qualify_key
from recibo_platform.config.settings import Settings
from recibo_platform.database.access_scope import UNRESTRICTED, AccessScope
from recibo_platform.database.connection import open_pool
from recibo_platform.database.migrate import migrate_database
from recibo_platform.engine.search import call_search
from recibo_platform.engine.search.call_summaries import encode_summary
from recibo_platform.engine.search.maintenance import index_queued_calls
from tests.support.cluster import create_test_database

MIDDLE_TIME = ledger_rows.START_TIME + timedelta(days=45)
# Each filter has the SQL condition that it must equal.
FILTERS = [
    ({"name": "pay"}, "name = 'pay'"),
    ({"name": "rare"}, "name = 'rare'"),
    ({"kind": "effect"}, "receipt ->> 'kind' = 'effect'"),
    ({"kind": "timer"}, "receipt ->> 'kind' = 'timer'"),
    ({"state": "failed"}, "state = 'failed'"),
    ({"since": MIDDLE_TIME}, f"opened_at >= '{MIDDLE_TIME}'"),
    ({"until": MIDDLE_TIME}, f"opened_at < '{MIDDLE_TIME}'"),
    ({"labels": {"team": "team-0"}}, "labels ->> 'team' = 'team-0'"),
    ({"tenant": "tenant-5"}, "tenant = 'tenant-5'"),
    ({"approver": "ana"}, "receipt #>> '{ballot,votes,0,by,name}' = 'ana'"),
]
SCOPES = [
    (UNRESTRICTED, "true"),
    (AccessScope(tenant="tenant-5", flows=frozenset("*")), "tenant = 'tenant-5'"),
    (AccessScope(flows=frozenset({"flow-2", "rare"})), "flow in ('flow-2', 'rare')"),
    (AccessScope(tenant="rare", requester="rare"), "requested_by = 'rare'"),
]


@pytest.fixture
async def databases(postgres, monkeypatch):
    """Yield a pool and a plain connection. Small batches make a search take many turns and end pages early."""
    monkeypatch.setattr(call_search, "_MIN_BATCH_SIZE", 8)
    monkeypatch.setattr(call_search, "MAX_CANDIDATES_PER_PAGE", 100)
    settings = Settings(postgres_url=(url := create_test_database(postgres.url)))
    await migrate_database(settings)
    with psycopg.connect(url, autocommit=True) as connection:
        ledger_rows.insert_calls(connection, 520, qualify_key("rare", hash_parts("invoice-0")))
        # A call can be opened long after its execution has started.
        connection.execute("update recibo.calls set opened_at = opened_at + interval '60 days' where number = 4")
        # The timers are further apart than one scan for a kind reaches.
        connection.execute(
            """update recibo.calls set receipt = jsonb_set(receipt::jsonb, '{kind}', '"timer"') """
            "where id in ((select min(id) from recibo.calls), (select max(id) from recibo.calls where name = 'pay'))"
        )
        async with open_pool(settings) as pool:
            yield pool, connection


async def fetch_all_pages(pool, filters, scope=UNRESTRICTED):
    """Return the calls and the cursors. Each page uses a new search, as each request does."""
    calls, cursors = [], [None]
    while True:
        page, cursor = await call_search.CallSearch(pool, CallSelection(**filters), scope).fetch_page(cursors[-1], 50)
        assert len(page) <= 50
        calls += page
        if cursor is None:
            break
        cursors.append(cursor)
    return calls, cursors[1:]


async def test_pages_equal_a_full_scan_and_no_cursor_is_outside_the_scope(databases):
    pool, connection = databases

    def list_call_ids(*conditions):
        query = "select c.id from recibo.calls c join recibo.executions e on e.id = left(c.id, 28)"
        return [id for (id,) in connection.execute(f"{query} where {' and '.join(conditions)} order by c.id desc")]

    await index_queued_calls(pool)
    combinations = [
        ((), ()),
        *(zip(*chosen, strict=True) for count in (1, 2) for chosen in itertools.combinations(FILTERS, count)),
    ]
    for parts, conditions in combinations:
        filters = {name: value for part in parts for name, value in part.items()}
        for scope, scope_condition in SCOPES if len(filters) == len(parts) else ():
            calls, cursors = await fetch_all_pages(pool, filters, scope)
            assert [call.id for call in calls] == list_call_ids(scope_condition, *conditions), (filters, scope)
            assert {cursor[:28] for cursor in cursors} <= {id[:28] for id in list_call_ids(scope_condition)}


async def test_a_key_is_found_before_and_after_it_is_indexed_and_a_bad_row_fails_no_search(databases, monkeypatch):
    pool, connection = databases
    connection.execute("""update recibo.calls set receipt = '{"key": 1}' where name = 'rare' and number = 2""")
    for _ in range(2):
        calls, _ = await fetch_all_pages(pool, {"tenant": "rare", "business_key": "invoice-0"})
        assert [call.id[-1] for call in calls] == ["1"]
        await index_queued_calls(pool)
        assert connection.execute("select from recibo.call_term_queue").fetchall() == []
    monkeypatch.setattr(call_search, "MAX_PAGE_BYTES", 1)
    calls, cursors = await fetch_all_pages(pool, {"name": "rare"})
    assert [json.loads(encode_summary(call))["kind"] for call in calls] == ["effect", "effect", None, "timer"]
    assert len(cursors) == 3

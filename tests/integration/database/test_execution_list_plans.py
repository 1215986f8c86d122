"""With real statistics, a page of executions reads about as many rows as it returns, however many rows match."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from psycopg import sql

from recibo_contracts.calls.models import ALL_FLOWS
from recibo_contracts.http import Selection
from recibo_contracts.ids import compute_min_execution_id
from recibo_platform.config.settings import Settings
from recibo_platform.database.access_scope import UNRESTRICTED, AccessScope
from recibo_platform.database.connection import open_connection
from recibo_platform.database.execution_filters import (
    build_executions_query,
    build_selection_filters,
    restrict_to_scope,
    split_by_index,
)
from recibo_platform.database.migrate import migrate_database
from tests.support.cluster import create_test_database

EXECUTION_COUNT = 5_000
PAGE_SIZE = 10
CREATED_AT = datetime(2026, 6, 1, tzinfo=UTC)
TIME_RANGE = {"since": datetime(2026, 1, 1, tzinfo=UTC), "until": datetime(2027, 1, 1, tzinfo=UTC)}
SCOPES = (
    UNRESTRICTED,
    AccessScope(tenant="acme", requester="ana"),
    AccessScope(tenant="acme", flows=frozenset({ALL_FLOWS})),
)
# The table's order is unrelated to the ids, as it is once retention frees pages. The planner then estimates that a
# range of ids is cheaper to read through the index on the flow, which doesn't return them in order.
INSERT_EXECUTIONS_SQL = """
insert into recibo.executions (
    id, conversation_id, turn, flow, status, runnable, fingerprint, labels, requested_by, tenant,
    traceparent, created_at, ended_at)
select left(%(min_id)s, 12) || left(md5(n::text), 16), n, 0, 'refund', %(status)s, false, 'f1', '{"team": "a"}', 'ana',
    'acme', repeat('0', 55), %(created_at)s, %(created_at)s
from generate_series(1, %(count)s::int) n
"""
INSERT_RELATED_ROWS_SQL = r"""
insert into recibo.labels select label, id from recibo.executions, unnest(array[E'\nana\nrefund', E'team\na']) label;
insert into recibo.labels
select recibo.list_scope_labels(tenant, flow, ancestor_flows), id from recibo.executions;
insert into recibo.graphs (fingerprint, flow, version, signature, input_schema, has_custom_validators, current_at)
values ('f1', 'refund', '1', '{}', '', false, now());
analyze
"""


def list_filter_combinations(status):
    optional_fields = ({"status": status}, {"flow": "refund"}, {"version": "1"}, {"labels": {"team": "a"}}, TIME_RANGE)
    for *choices, cursor, scope in itertools.product(
        *(({}, fields) for fields in optional_fields),
        ({}, {"cursor": "f" * 28}),
        SCOPES,
    ):
        selection = Selection(**{name: value for fields in choices for name, value in fields.items()})
        if selection.status or not selection.version:  # A version alone selects only unfinished executions.
            yield restrict_to_scope(build_selection_filters(selection) | cursor, scope)


def count_scanned_executions(plan):
    row_count = 0
    if plan.get("Relation Name") in ("executions", "labels"):
        row_count = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return row_count + sum(map(count_scanned_executions, plan.get("Plans", ())))


async def explain_page(connection, filters):
    query, values = build_executions_query(tuple(filters)), filters | {"with_output": False, "limit": PAGE_SIZE}
    arguments = sql.SQL(", ").join(sql.Literal(values[name]) for name in query.parameter_names)
    await connection.execute(b"prepare page as " + query.text)
    cursor = await connection.execute(sql.SQL("explain (analyze, format json) execute page({})").format(arguments))
    ([explanation],) = await cursor.fetchone()
    await connection.execute("deallocate page")
    return explanation["Plan"]


@pytest.mark.parametrize("status", ["completed", "failed"])
async def test_a_page_of_executions_does_not_read_every_matching_row(postgres, status):
    settings = Settings(postgres_url=create_test_database(postgres.url))
    await migrate_database(settings)
    min_id = compute_min_execution_id(CREATED_AT.timestamp())
    row_counts = {}
    async with await open_connection(settings) as connection:
        connection.prepare_threshold = None
        await connection.execute(
            INSERT_EXECUTIONS_SQL,
            {"min_id": min_id, "status": status, "created_at": CREATED_AT, "count": EXECUTION_COUNT},
        )
        await connection.execute(INSERT_RELATED_ROWS_SQL)
        await connection.execute("set plan_cache_mode = force_generic_plan; set jit = off")
        await connection.execute("set enable_seqscan = off; set enable_bitmapscan = off")
        for filters in list_filter_combinations(status):
            plan = await explain_page(connection, filters)
            assert plan["Actual Rows"] == PAGE_SIZE, filters
            row_counts[", ".join(filters)] = count_scanned_executions(plan)
        # A list must not read the executions outside its scope, however few are inside.
        for scope in (AccessScope(flows=frozenset({"other"}), requester="bo"), replace(UNRESTRICTED, tenant="other")):
            for filters in split_by_index(restrict_to_scope({}, scope), scope):
                row_counts[str(filters)] = count_scanned_executions(await explain_page(connection, filters))
    assert {filters: row_count for filters, row_count in row_counts.items() if row_count > 4 * PAGE_SIZE} == {}

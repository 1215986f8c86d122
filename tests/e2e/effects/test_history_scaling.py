"""The cost of one more call, page or turn must not grow with the history. Cost is measured in rows fetched."""

import psycopg
import pytest

from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.execution_filters import build_executions_query, restrict_to_scope
from tests.support.effects.helpers import build_step, run_effects_cluster, start_steps_flow, wait_for_results

HISTORY_LENGTH = 300
ROW_LIMIT = 50


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with run_effects_cluster(new_cluster) as cluster:
        # Autovacuum is disabled because, once the planner has statistics for these small tables, every plan is cheap.
        for table in ("executions", "calls", "events"):
            cluster.execute_sql(f"alter table recibo.{table} set (autovacuum_enabled = false)")
        yield cluster


@pytest.fixture(scope="module")
def long_execution(mesh):
    execution_id = start_steps_flow(mesh, build_step("record", value=HISTORY_LENGTH))
    assert wait_for_results(mesh, execution_id) == [HISTORY_LENGTH]
    return execution_id


def count_rows_read(mesh, query, **values):
    with psycopg.connect(mesh.postgres_url, cursor_factory=psycopg.RawCursor) as connection:
        connection.execute("set plan_cache_mode = force_generic_plan; set enable_seqscan = off")
        connection.execute("set enable_bitmapscan = off; set jit = off")
        connection.execute(query.text, [values[name] for name in query.parameter_names], prepare=True)
        cursor = connection.execute(
            "select sum(pg_stat_get_xact_tuples_fetched(oid)) from pg_class where relnamespace = 'recibo'::regnamespace"
        )
        return cursor.fetchone()[0]


def test_the_latest_result_is_read_without_the_earlier_ones(mesh, long_execution):
    [(position,)] = mesh.execute_sql("select last_result_position from recibo.executions where id = %s", long_execution)
    assert (
        0
        < count_rows_read(
            mesh,
            queries.orchestrator.read_journal,
            id=long_execution,
            step=None,
            after_position=position - 1,
            encrypted_prefix_size=1,
        )
        < ROW_LIMIT
    )


def test_the_cost_of_a_page_of_events_depends_only_on_its_size(mesh, long_execution):
    assert count_rows_read(mesh, queries.views.list_events, id=long_execution, after=0, limit=10) < ROW_LIMIT
    assert (
        count_rows_read(mesh, queries.views.list_events, id=long_execution, after=0, limit=HISTORY_LENGTH * 3)
        < HISTORY_LENGTH * 4
    )
    assert mesh.fetch_event_types(long_execution).count("call.completed") == HISTORY_LENGTH


def test_the_cost_of_a_page_of_calls_depends_only_on_its_size(mesh, long_execution):
    page = {"execution_id": long_execution, "call_id": None, "after": HISTORY_LENGTH, "limit": 5, "page_bytes": 2**20}
    assert count_rows_read(mesh, queries.views.list_call_records, **page) < ROW_LIMIT
    assert len({call.id for call in mesh.fetch_calls(long_execution)}) == HISTORY_LENGTH


def test_open_questions_are_found_without_the_other_calls(mesh, long_execution):
    mesh.wait_for_questions(execution_id := start_steps_flow(mesh, build_step("ask", "How many?", value="int")))
    assert (
        count_rows_read(
            mesh,
            queries.views.list_questions,
            after="",
            last="g",
            limit=100,
            page_bytes=2**20,
            scope=None,
        )
        < ROW_LIMIT
    )
    assert [question.execution_id for question in mesh.client.questions().items] == [execution_id]


def test_the_next_turn_is_found_without_the_completed_ones(mesh, tag):
    turns = [mesh.client.start("sequential-steps", {"steps": []}, conversation_id=tag) for _ in range(ROW_LIMIT + 10)]
    mesh.wait_for_output(turns[-1].execution_id)
    waiting_turn = mesh.client.start(
        "sequential-steps", {"steps": [build_step("wait_for", "go", value="any")]}, conversation_id=tag
    )
    mesh.client.start("sequential-steps", {"steps": []}, conversation_id=tag)
    assert count_rows_read(mesh, queries.executions.promote_next_turn, conversation_id=tag) < ROW_LIMIT
    mesh.client.cancel(waiting_turn.execution_id)


def test_the_next_turn_is_found_without_those_of_other_conversations(mesh, tag):
    mesh.client.start("sequential-steps", {"steps": [build_step("wait_for", "go", value="any")]}, conversation_id=tag)
    for _ in range(ROW_LIMIT + 10):
        mesh.client.start("sequential-steps", {"steps": []}, conversation_id=tag)
    assert count_rows_read(mesh, queries.executions.promote_next_turn, conversation_id=f"{tag}/other") < ROW_LIMIT


def test_listing_executions_does_not_read_the_finished_ones_that_the_filter_excludes(mesh):
    def count_rows_for_filters(**filters):
        return count_rows_read(mesh, build_executions_query(tuple(filters)), **filters, with_output=False, limit=10)

    def count_total_rows():
        version_rows = count_rows_for_filters(version="none", status="completed", version_span=True)
        requester_rows = count_rows_for_filters(**restrict_to_scope({}, AccessScope(requester="none")))
        requester_rows += count_rows_for_filters(**restrict_to_scope({"flow": "none"}, AccessScope(requester="root")))
        return (
            version_rows
            + requester_rows
            + count_rows_for_filters(flow="none")
            + count_rows_for_filters(conversation_id="none")
            + count_rows_for_filters(attention_candidates=True, needs_attention=True)
        )

    initial_row_count = count_total_rows()
    for execution_id in [start_steps_flow(mesh) for _ in range(2 * ROW_LIMIT)]:
        mesh.wait_for_output(execution_id)
    assert count_total_rows() < initial_row_count + ROW_LIMIT


def test_runnable_executions_are_found_by_their_own_index_among_finished_ones(mesh):
    for execution_id in [start_steps_flow(mesh) for _ in range(ROW_LIMIT)]:
        mesh.wait_for_output(execution_id)
    with psycopg.connect(mesh.postgres_url) as connection:
        connection.execute("analyze recibo.executions; set enable_seqscan = off; set enable_bitmapscan = off")
        plan = connection.pgconn.exec_(
            b"explain (generic_plan, format json) " + queries.orchestrator.acquire_executions.text
        ).get_value(0, 0)
        connection.rollback()
    assert b"executions_runnable" in plan


def test_a_version_lists_all_its_completed_executions(mesh, long_execution):
    mesh.wait_for_output(latest := start_steps_flow(mesh))
    executions = mesh.client.executions(status="completed", version="1", limit=1000).items
    assert {long_execution, latest} <= {item.execution_id for item in executions}
    assert not mesh.client.executions(status="completed", version="2").items

"""A row that an outside transaction has locked delays only the work that needs it, and that work is not lost."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from recibo_ledger.maintenance import timer_scheduler
from recibo_platform.database import queries
from recibo_platform.engine.retention import prune_conversations
from tests.support.isolation import (
    assert_other_work_completes,
    run_with_database,
    start_blocked_execution,
    wait_for_call_id,
    wait_for_log_lines,
)
from tests.support.waiting import wait_until

LOCK_EVENT = "a row is locked"


@contextmanager
def lock_rows(mesh, table, condition, *values):
    with psycopg.connect(mesh.postgres_url) as connection:
        assert connection.execute(f"select from recibo.{table} where {condition} for update", values).rowcount
        yield


@pytest.mark.parametrize(("flow", "table"), [("delegates", "executions"), ("pays", "executions"), ("pays", "calls")])
def test_a_locked_running_execution_delays_no_other_and_keeps_its_result(mesh, tag, flow, table):
    execution_id, gate = start_blocked_execution(mesh, flow, tag)
    with lock_rows(mesh, table, "left(id, 28) = %s", execution_id):
        gate.open()
        wait_for_log_lines(mesh, LOCK_EVENT, execution_id)
        assert_other_work_completes(mesh)
    assert mesh.wait_for_output(execution_id)["value"] == tag
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_a_commit_that_waits_for_a_lock_is_written_without_a_recovery(mesh):
    with psycopg.connect(mesh.postgres_url) as connection:
        query = "select id from recibo.executions where id = %s and owner is not null for update"

        def lock_execution_before_park():
            execution_id = mesh.start_flow("asks")
            wait_for_call_id(mesh, execution_id)
            return connection.execute(query, (execution_id,)).fetchone()

        (execution_id,) = wait_until(lock_execution_before_park)
        wait_for_log_lines(mesh, LOCK_EVENT, execution_id)
        assert_other_work_completes(mesh)
    mesh.wait_until_parked(execution_id)
    assert "execution.resumed" not in mesh.fetch_event_types(execution_id)


def test_locked_timers_and_starts_that_fill_a_batch_delay_no_later_one(mesh, tag, monkeypatch):
    monkeypatch.setattr(timer_scheduler, "_BATCH_SIZE", 2)
    sleeping_ids = [mesh.start_flow("sleeps", value=3600) for _ in range(3)]
    call_ids = [wait_for_call_id(mesh, execution_id) for execution_id in sleeping_ids]
    delayed_ids = [mesh.client.start("delegates", {"tag": tag}, delay=3600).execution_id for _ in range(3)]
    with psycopg.connect(mesh.postgres_url) as connection:
        connection.execute("select from recibo.executions where id = any(%s) for update", (sleeping_ids,))
        mesh.execute_sql("update recibo.calls set due_at = now() where id = any(%s)", call_ids)
        mesh.execute_sql(
            "update recibo.executions set due_at = now() + '0.5 s', start_at = now() where id = any(%s)", delayed_ids
        )
        connection.execute("select from recibo.executions where id = any(%s) for update", (delayed_ids,))
        wait_for_log_lines(mesh, LOCK_EVENT, call_ids[-1])
        assert_other_work_completes(mesh)
    for execution_id in sleeping_ids + delayed_ids:
        mesh.wait_for_output(execution_id)


def test_a_locked_queued_call_does_not_fill_the_queue_window(mesh, tag):
    blocked_executions = [start_blocked_execution(mesh, "pays", f"{tag}-{index}") for index in range(2)]
    execution_id = mesh.start_flow("pays", tag=tag)
    call_id = wait_for_call_id(mesh, execution_id)
    with lock_rows(mesh, "executions", "id = %s", execution_id):
        for _, gate in blocked_executions:
            gate.open()
        wait_for_log_lines(mesh, LOCK_EVENT, call_id)
        assert_other_work_completes(mesh)
    mesh.wait_for_output(execution_id)
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_a_locked_business_key_delays_only_the_calls_with_that_key(mesh, tag):
    mesh.wait_for_output(mesh.start_flow("pays-once", tag=tag))
    with lock_rows(mesh, "business_keys", "true"):
        execution_id = mesh.start_flow("pays-once", tag=tag)
        wait_for_log_lines(mesh, LOCK_EVENT, execution_id)
        assert_other_work_completes(mesh)
    mesh.wait_for_output(execution_id)
    assert len(mesh.target.applied[tag]) == 1


def test_a_locked_throttle_delays_only_its_capability(mesh, tag):
    assert_other_work_completes(mesh)
    with lock_rows(mesh, "throttles", "name = 'pay'"):
        execution_id = mesh.start_flow("pays-once", tag=tag)
        wait_for_log_lines(mesh, LOCK_EVENT, '"pay"')
        mesh.wait_for_output(mesh.start_flow("delegates", tag=tag))
        mesh.wait_for_output(mesh.start_flow("sleeps", value=0.01))
    mesh.wait_for_output(execution_id)


def test_requests_for_a_locked_execution_use_one_connection(mesh):
    execution_id = mesh.start_flow("sleeps", value=3600)
    mesh.wait_until_parked(execution_id)
    query = """
        select count(*) from pg_stat_activity
        where datname = current_database() and wait_event_type = 'Lock' and query like 'select e.status%'"""
    with ThreadPoolExecutor(12) as pool, lock_rows(mesh, "executions", "id = %s", execution_id):
        futures = [pool.submit(mesh.client.cancel, execution_id) for _ in range(12)]
        wait_for_log_lines(mesh, LOCK_EVENT, execution_id)
        assert_other_work_completes(mesh)
        assert mesh.execute_sql(query)[0][0] <= 1
    assert {future.result().status for future in futures} == {"cancelled"}


def test_requests_for_many_locked_executions_wait_without_connections(mesh):
    *locked_ids, other_id = (mesh.client.start("sleeps", {"value": 0}, delay=3600).execution_id for _ in range(13))
    query = """
        select count(*) from pg_stat_activity
        where datname = current_database() and wait_event_type = 'Lock' and query like 'select e.status%'"""
    with ThreadPoolExecutor(12) as pool, lock_rows(mesh, "executions", "id = any(%s)", locked_ids):
        futures = [pool.submit(mesh.client.cancel, id) for id in locked_ids]
        for id in locked_ids:
            wait_for_log_lines(mesh, LOCK_EVENT, id)
        assert mesh.execute_sql(query) == [(0,)]
        assert mesh.client.cancel(other_id).status == "cancelled"
    assert {future.result().status for future in futures} == {"cancelled"}


def test_a_standalone_call_waits_for_the_lock_of_its_conversation(mesh, tag):
    with ThreadPoolExecutor(1) as pool, psycopg.connect(mesh.postgres_url) as connection:
        connection.execute("select pg_advisory_xact_lock(hashtextextended(%s, 7265))", (tag,))
        future = pool.submit(mesh.client.delegate, "work", {"tag": tag}, conversation_id=tag)
        wait_for_log_lines(mesh, LOCK_EVENT, tag)
    assert mesh.client.call(future.result().id, wait=30).state == "completed"


def test_an_expired_lease_is_not_reaped_while_it_is_locked(mesh, tag):
    execution_id = mesh.client.start("delegates", {"tag": tag}, delay=3600).execution_id
    mesh.execute_sql(
        "insert into recibo.leases (id, serves, lease_until) values (%s, '{}', now() - interval '1 s')", tag
    )
    with lock_rows(mesh, "leases", "id = %s", tag):
        mesh.execute_sql("update recibo.executions set owner = %s, token = %s where id = %s", tag, tag, execution_id)
        assert run_with_database(mesh, queries.leases.release_expired_executions) == []
    run_with_database(mesh, queries.leases.release_expired_executions)
    mesh.wait_for_output(execution_id)


def test_an_attempt_survives_a_lock_on_its_workers_lease(mesh, tag):
    execution_id, gate = start_blocked_execution(mesh, "pays", tag)
    ((call_id, lease_id),) = mesh.execute_sql(
        "select id, worker from recibo.calls where left(id, 28) = %s", execution_id
    )
    with psycopg.connect(mesh.postgres_url) as connection:
        mesh.execute_sql("update recibo.leases set lease_until = now() where id = %s", lease_id)
        connection.execute("select from recibo.leases where id = %s for update", (lease_id,))
        wait_for_log_lines(mesh, LOCK_EVENT, lease_id)
        query = "update recibo.calls set due_at = now() where id = %s returning version"
        ((version,),) = mesh.execute_sql(query, call_id)
        wait_until(
            lambda: mesh.execute_sql("select 1 from recibo.calls where id = %s and version > %s", call_id, version)
        )
        gate.open()
        mesh.wait_for_output(execution_id)
    assert "call.in_doubt" not in mesh.fetch_event_types(execution_id)


def test_retention_deletes_the_conversations_beside_a_locked_one(mesh, tag):
    locked_id, other_id = (mesh.start_flow("delegates", tag=tag) for _ in range(2))
    for execution_id in (locked_id, other_id):
        mesh.wait_for_output(execution_id)
    with lock_rows(mesh, "executions", "id = %s", locked_id):
        run_with_database(mesh, lambda database: prune_conversations(database, 0, ""))
    assert mesh.execute_sql("select id from recibo.executions where id = any(%s)", [locked_id, other_id]) == [
        (locked_id,)
    ]

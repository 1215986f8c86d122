import asyncio
from datetime import timedelta

import psycopg
import pytest

from recibo import InvalidPayload, Selection
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import open_pool
from recibo_platform.engine import retention
from tests.e2e.workflows.support import (
    build_step,
    find_tables_containing,
    list_applied_values,
    start_execution,
    wait_for_children,
)
from tests.support.effects.helpers import expect_api_error, wait_for_failure, wait_for_matching_call, wait_for_results
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until


def list_execution_ids(items):
    return [item.execution_id for item in items]


def test_executions_are_found_by_label_status_flow_and_time(mesh, tag):
    special_label = f"{tag} = '%\\\"&é"
    execution_ids = [
        start_execution(mesh, *steps, labels={"batch": special_label, "n": str(index)})
        for index, steps in enumerate([[], [build_step("raise")], []])
    ]
    executions = [mesh.wait_for_status(execution_id, "completed", "failed") for execution_id in execution_ids]

    def search_executions(**filters):
        return list_execution_ids(mesh.client.executions(**{"labels": {"batch": special_label}} | filters).items)[::-1]

    assert search_executions() == search_executions(flow="steps") == execution_ids
    assert (
        search_executions(status="failed", version="1"),
        search_executions(labels={"n": "2", "batch": special_label}),
    ) == ([execution_ids[1]], [execution_ids[2]])
    assert (search_executions(since=executions[1].created_at), search_executions(until=executions[1].created_at)) == (
        execution_ids[1:],
        execution_ids[:1],
    )
    assert (
        search_executions(flow="endless")
        == search_executions(since=executions[2].created_at + timedelta(days=9000))
        == []
    )
    assert (
        search_executions(cursor=mesh.client.executions(labels={"batch": special_label}, limit=2).next)
        == execution_ids[:1]
    )


def test_bulk_retry_and_cancel_continue_after_a_rejected_execution(mesh, tag):
    mesh.target.enqueue_responses(tag, *[build_scripted_response("give_up")] * 3)
    execution_ids = [
        start_execution(
            mesh, build_step("work", tag), build_step("wait"), labels={"batch": tag}, conversation_id=f"{tag}{suffix}"
        )
        for suffix in "abc"
    ]
    assert all(wait_for_failure(mesh, execution_id) for execution_id in execution_ids)
    start_execution(mesh, conversation_id=f"{tag}b")
    selection = Selection(labels={"batch": tag})
    assert [item.refused is None for item in mesh.client.retry_many(selection)] == [True, False, True]
    assert list_execution_ids(mesh.client.cancel_many(selection)) == [execution_ids[2], execution_ids[0]]
    assert [mesh.client.execution(execution_id).status for execution_id in execution_ids] == [
        "cancelled",
        "failed",
        "cancelled",
    ]
    with pytest.raises(InvalidPayload, match="at least one condition"):
        mesh.client.cancel_many(Selection())


def test_erasure_deletes_all_of_a_customers_data_except_business_key_hashes(mesh, tag):
    secret, customer_labels = f"secret{tag}", {"customer": f"number{tag}"}
    payment_step = build_step("pay", tag, value=secret, key=f"key{tag}")
    first_id = start_execution(
        mesh,
        payment_step,
        build_step("child", steps=[build_step("echo", value=secret)]),
        build_step("wait"),
        labels=customer_labels,
        conversation_id=tag,
    )
    wait_for_matching_call(mesh, first_id, kind="signal")
    (child_id,) = wait_for_children(mesh, first_id)
    rejection_reasons = {item.execution_id: item.refused for item in mesh.client.erase(customer_labels)}
    assert "Cancel it first" in rejection_reasons.pop(first_id) and rejection_reasons == {child_id: None}
    mesh.client.signal(first_id, "go", secret)
    mesh.wait_for_output(later_id := mesh.client.start("steps", {}, conversation_id=tag).execution_id)
    mesh.wait_for_output(
        other_id := start_execution(mesh, build_step("work", f"other{tag}"), labels={"customer": "another"})
    )
    assert len(find_tables_containing(mesh, secret, first_id)) > 6
    wait_until(lambda: not any(item.refused for item in mesh.client.erase(customer_labels)))
    assert find_tables_containing(mesh, secret, customer_labels["customer"], f"key{tag}") == set()
    assert find_tables_containing(mesh, later_id, child_id) == {"recibo.audit_queue"}  # Only their tombstones remain.
    assert find_tables_containing(mesh, first_id) == {"recibo.business_keys", "recibo.audit_queue"}
    assert wait_for_results(mesh, start_execution(mesh, payment_step | {"catch": True})) == ["key_conflict"]
    assert list_applied_values(mesh, tag) == [secret] and mesh.fetch_calls(other_id)


def test_retention_prunes_every_table_and_skips_unsettled_executions(mesh, tag):
    tables = ["checkpoints", "checkpoint_blobs", "recibo.calls", "recibo.events", "recibo.inputs", "recibo.labels"]
    mesh.target.enqueue_responses(f"{tag}-doubt", build_scripted_response("fail"))
    mesh.target.enqueue_responses(f"{tag}-free", build_scripted_response("not_applied", retry=False))
    in_doubt_id = start_execution(mesh, build_step("pay", f"{tag}-doubt"))
    waiting_id = start_execution(mesh, build_step("child", steps=[]), build_step("wait"))
    finished_ids = [
        start_execution(
            mesh, build_step("pay", name, key=name, catch=True), build_step("child", steps=[]), labels={"old": tag}
        )
        for name in (tag, f"{tag}-free")
    ]
    wait_for_matching_call(mesh, in_doubt_id, state="in_doubt")
    mesh.client.cancel(in_doubt_id)
    assert all(wait_for_results(mesh, execution_id) for execution_id in finished_ids) and wait_for_matching_call(
        mesh, waiting_id, kind="signal"
    )
    expired_ids = [*finished_ids, *(wait_for_children(mesh, execution_id)[0] for execution_id in finished_ids)]
    assert find_tables_containing(mesh, *expired_ids) >= {
        table if "." in table else f"public.{table}" for table in tables
    }
    mesh.workspace["retention"] = "1s"
    mesh.save_workspace()
    pruning_ledger = mesh.start("ledger")
    del mesh.workspace["retention"]
    mesh.save_workspace()
    wait_until(lambda: not mesh.client.executions(labels={"old": tag}).items)
    pruning_ledger.stop()
    assert find_tables_containing(mesh, *expired_ids) == {"recibo.business_keys"}
    assert mesh.client.execution(in_doubt_id).attention and wait_for_children(mesh, waiting_id)
    mesh.client.signal(waiting_id, "go", 1)
    assert wait_for_results(mesh, waiting_id) == [[], 1]
    repeated_steps = [build_step("pay", name, key=name, catch=True) for name in (tag, f"{tag}-free")]
    assert wait_for_results(mesh, start_execution(mesh, *repeated_steps))[0] == "key_conflict"
    assert (len(list_applied_values(mesh, tag)), len(list_applied_values(mesh, f"{tag}-free"))) == (1, 1)


def test_retention_evaluates_a_conversation_only_at_its_latest_turn(mesh, tag, monkeypatch):
    turn_ids = [start_execution(mesh, conversation_id=tag) for _ in range(3)]
    mesh.wait_for_output(turn_ids[-1])
    wait_until(lambda: not mesh.execute_sql("select 1 from recibo.deliveries where execution_id = any(%s)", turn_ids))
    wait_until(
        lambda: (
            not mesh.execute_sql("select 1 from recibo.executions where needs_finalization and id = any(%s)", turn_ids)
        )
    )
    monkeypatch.setattr(retention, "BATCH_SIZE", 2)

    async def prune_conversations(cursor):
        async with open_pool(Settings(postgres_url=mesh.postgres_url)) as database:
            return await retention.prune_conversations(database, 0, cursor)

    with psycopg.connect(mesh.postgres_url) as locking_connection:
        locking_connection.execute("select from recibo.executions where id = %s for update", turn_ids[-1:])
        assert asyncio.run(prune_conversations(turn_ids[0][:-1])) == (0, turn_ids[1])
    assert asyncio.run(prune_conversations(turn_ids[1])) == (3, None)


def test_a_start_that_was_erased_is_not_run_again(mesh, tag):
    mesh.wait_for_output(start_execution(mesh, build_step("pay", tag), labels={"customer": tag}, key=tag))
    wait_until(lambda: not any(item.refused for item in mesh.client.erase({"customer": tag})))
    for options in ({}, {"conversation_id": tag}):
        with expect_api_error(422, "since been erased"):
            start_execution(mesh, build_step("pay", tag), labels={"customer": tag}, key=tag, **options)


def test_a_bulk_retry_skips_an_execution_whose_approval_was_rejected(mesh, tag):
    execution_id = start_execution(mesh, build_step("pay-ruled", tag, value=500), labels={"batch": tag})
    with pytest.raises(InvalidPayload, match="no space at either end"):
        mesh.get_client_for("bot").answer(
            mesh.wait_for_questions(execution_id)[0].id, {"approved": True}, on_behalf_of="ana "
        )
    mesh.get_client_for("ana").reject(mesh.wait_for_questions(execution_id)[0].id)
    wait_for_failure(mesh, execution_id)
    assert mesh.client.retry_many(Selection(labels={"batch": tag})) == []

import re
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from recibo_contracts.ids import compute_min_execution_id
from tests.e2e.workflows.support import build_step, list_applied_values, start_execution, wait_until_undone
from tests.support.effects.helpers import expect_api_error, wait_for_results
from tests.support.waiting import wait_until


def test_a_delayed_start_waits_and_blocks_its_conversation(mesh, tag):
    start_options = [{"delay": "600ms"}, {"start_at": datetime.now(UTC) + timedelta(seconds=1.2)}, {}]
    execution_ids = [start_execution(mesh, conversation_id=tag, **options) for options in start_options]
    executions = [mesh.wait_for_status(execution_id, "completed") for execution_id in execution_ids]
    assert (
        all(item.ended_at > item.start_at for item in executions[:2])
        and executions[2].ended_at > executions[1].ended_at
    )
    assert mesh.client.cancel(start_execution(mesh, delay="1d")).status == "cancelled"


def test_a_deadline_cancels_the_execution_and_undoes_its_effects(mesh, tag):
    execution_id = start_execution(mesh, build_step("pay", tag, undo=True), build_step("wait"), deadline="1h")
    wait_until(lambda: list_applied_values(mesh, tag))
    mesh.execute_sql("update recibo.executions set deadline = now(), due_at = now() where id = %s", execution_id)
    assert mesh.wait_for_status(execution_id, "cancelled").error.category == "deadline"
    wait_until_undone(mesh, execution_id)
    delayed_execution = mesh.wait_for_status(
        start_execution(mesh, build_step("wait"), delay=0.2, deadline=0.3), "cancelled"
    )
    assert (
        delayed_execution.ended_at >= delayed_execution.deadline == delayed_execution.start_at + timedelta(seconds=0.3)
    )


def test_a_signal_by_label_is_buffered_and_deduplicated_by_key(mesh, tag):
    matching_ids = [
        start_execution(mesh, build_step("wait"), build_step("wait"), labels={"order": tag, "n": suffix})
        for suffix in "ab"
    ]
    other_id = start_execution(mesh, build_step("wait"), labels={"order": f"{tag}-other"})
    for payload in (1, 1, 2, 2):
        results = mesh.client.signal_by_label({"order": tag}, "go", payload, key=f"key-{payload}")
        assert [(item.execution_id, item.refused) for item in results] == [
            (execution_id, None) for execution_id in matching_ids
        ]
    assert [wait_for_results(mesh, execution_id) for execution_id in matching_ids] == [[1, 2], [1, 2]]
    with expect_api_error(404, "no unfinished execution"):
        mesh.client.signal_by_label({"order": tag}, "go")
    assert "execution.signalled" not in mesh.fetch_event_types(other_id)


def set_schedule_due(mesh, name, overdue_interval="1 second"):
    mesh.execute_sql(
        "update recibo.schedules set next_at = now() - %s::interval where name = %s", overdue_interval, name
    )


def wait_for_firing(mesh, name):
    wait_until(lambda: mesh.execute_sql("select next_at > now() from recibo.schedules where name = %s", name)[0][0])
    return mesh.client.executions(labels={"schedule": name}).items


@pytest.mark.parametrize(
    ("overlap", "expected_ended"), [("skip", [False]), ("allow", [False] * 2), ("cancel", [False, True])]
)
def test_a_schedule_fires_once_on_two_ledgers_and_follows_its_overlap_rule(mesh, overlap, expected_ended):
    set_schedule_due(mesh, overlap, "9 years")
    assert [item.requested_by for item in wait_for_firing(mesh, overlap)] == [f"schedule:{overlap}"]
    set_schedule_due(mesh, overlap)
    assert [item.ended_at is not None for item in wait_for_firing(mesh, overlap)] == expected_ended


def get_skipped_metric(mesh, name, reason):
    sample = rf'^recibo_schedule_firings_skipped_total{{reason="{reason}",schedule="{name}"}} (\S+)$'
    live_ledgers = [ledger for ledger in mesh.services["ledger"] if ledger.pid]
    pages = (httpx.get(f"{ledger.url}/metrics", trust_env=False).text for ledger in live_ledgers)
    return sum(float(re.search(sample, page, re.MULTILINE)[1]) for page in pages)


def test_skipped_firings_are_events_for_sinks_and_a_metric(mesh, receiver):
    set_schedule_due(mesh, "skipping", "9 years")
    (execution,) = wait_for_firing(mesh, "skipping")
    set_schedule_due(mesh, "skipping")
    assert len(wait_for_firing(mesh, "skipping")) == 1
    events = mesh.client.events(execution.execution_id, follow=False)
    missed, overlap = (event.detail for event in events if event.type == "schedule.skipped")
    assert (missed["reason"], overlap["reason"], overlap["count"]) == ("missed", "overlap", 1)
    assert missed["count"] in (2, 3)  # Nine years contain two or three leap days.
    (status,) = (item for item in mesh.client.schedules().items if item.name == "skipping")
    assert status.skipped_count == missed["count"] + 1
    wait_until(lambda: get_skipped_metric(mesh, "skipping", "overlap") == 1)
    wait_until(lambda: [event["type"] for event in receiver.events_by_tag["skipping"]] == ["schedule.skipped"] * 2)


def test_a_schedule_with_overlap_wait_defers_its_firing_and_can_be_paused(mesh):
    set_schedule_due(mesh, "wait")
    (first,) = wait_for_firing(mesh, "wait")
    set_schedule_due(mesh, "wait")
    mesh.wait_until_parked(first.execution_id)
    mesh.client.signal(first.execution_id, "go")
    second, first = wait_for_firing(mesh, "wait")
    # `second.created_at` is the start of the firing's transaction, which may precede the end of `first`.
    assert second.execution_id >= compute_min_execution_id(first.ended_at.timestamp())
    assert mesh.client.pause_schedule("wait").next_at is None
    mesh.client.cancel(second.execution_id)
    set_schedule_due(mesh, "wait")
    resumed = mesh.client.resume_schedule("wait")
    assert (resumed.next_at.month, resumed.next_at.day, resumed.last_execution_id) == (2, 29, second.execution_id)


def test_if_busy_cancel_does_not_cancel_a_turn_that_has_applied_an_effect(mesh, tag):
    paid_id = start_execution(mesh, build_step("pay", tag), build_step("wait"), conversation_id=tag)
    wait_until(lambda: list_applied_values(mesh, tag))
    queued_id = start_execution(mesh, conversation_id=tag)
    last_id = start_execution(mesh, conversation_id=tag, if_busy="cancel")
    assert [
        mesh.client.execution(execution_id).ended_at is not None for execution_id in (paid_id, queued_id, last_id)
    ] == [False, True, False]
    mesh.client.signal(paid_id, "go")
    assert wait_for_results(mesh, last_id) == wait_for_results(mesh, paid_id)

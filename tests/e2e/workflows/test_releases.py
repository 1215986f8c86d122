"""When ledgers of two releases run concurrently, the newest live release defines the schedules and the sinks."""

from pathlib import Path

import pytest

from tests.support.waiting import wait_until

LEAP_DAY_SCHEDULE = {"flow": "steps", "cron": "0 0 29 2 *", "input": {"steps": []}}
OLD_RELEASE = {
    "schedules": {"changed": LEAP_DAY_SCHEDULE, "removed": LEAP_DAY_SCHEDULE},
    "sinks": {"audit": {"log": True, "events": ["execution.failed"]}},
}
NEW_RELEASE = {
    "schedules": {
        "changed": LEAP_DAY_SCHEDULE | {"overlap": "allow"},
        "added": LEAP_DAY_SCHEDULE | {"overlap": "allow"},
    },
    "sinks": {"audit": {"log": True, "events": ["*"]}},
}
OLD_STATE = {"changed": "skip", "removed": "skip"}, ["execution.failed"]
NEW_STATE = {"changed": "allow", "added": "allow"}, ["*"]


def start_ledger(cluster, name, release):
    cluster.workspace |= release
    cluster.save_workspace()
    (cluster.workspace_directory / "recibo.yaml").copy(cluster.workspace_directory / name)
    return cluster.start("ledger", env={"RECIBO_WORKSPACE": name})


def get_state(cluster):
    ((event_types,),) = cluster.execute_sql("select types from recibo.sinks")
    return {schedule.name: schedule.overlap for schedule in cluster.client.schedules().items}, event_types


def list_firings(cluster, name):
    return cluster.client.executions(labels={"schedule": name}).items


@pytest.fixture
def cluster(new_cluster):
    with new_cluster(Path(__file__).with_name("flows.py"), workers=()) as cluster:
        cluster.start("api")
        yield cluster


def test_schedules_and_sinks_revert_on_a_rollback_but_not_on_a_restart_of_an_old_ledger(cluster):
    old_ledger = start_ledger(cluster, "old.yaml", OLD_RELEASE)
    assert get_state(cluster) == OLD_STATE
    cluster.client.pause_schedule("removed")

    new_ledger = start_ledger(cluster, "new.yaml", NEW_RELEASE)
    old_ledger.kill()
    old_ledger.start()
    assert get_state(cluster) == NEW_STATE
    cluster.execute_sql("update recibo.schedules set next_at = now() where name = 'added'")
    wait_until(lambda: list_firings(cluster, "added"))

    new_ledger.kill()
    wait_until(lambda: get_state(cluster) == OLD_STATE)
    assert [schedule.name for schedule in cluster.client.schedules().items if schedule.paused] == ["removed"]
    cluster.execute_sql("update recibo.schedules set next_at = now()")
    wait_until(lambda: list_firings(cluster, "changed"))  # Schedules fire in the order of their names.
    assert len(list_firings(cluster, "added")) == 1

    new_ledger.start()
    assert get_state(cluster) == NEW_STATE


def test_a_first_firing_from_before_a_restore_is_an_event_on_a_cancelled_execution(cluster):
    start_ledger(cluster, "old.yaml", OLD_RELEASE)
    cluster.execute_sql("update recibo.incarnation set restored_at = date_part('epoch', now())")
    cluster.execute_sql("update recibo.schedules set next_at = now() - interval '1 minute' where name = 'changed'")
    (execution,) = wait_until(lambda: list_firings(cluster, "changed"))
    events = {event.type: event.detail for event in cluster.client.events(execution.execution_id)}
    assert (execution.status, events["schedule.skipped"]["reason"]) == ("cancelled", "restore")

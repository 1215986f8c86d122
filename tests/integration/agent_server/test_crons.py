"""Crons, through the real SDK. A test makes a cron due with SQL."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from langgraph_sdk.errors import NotFoundError, PermissionDeniedError, UnprocessableEntityError

from recibo_api.agent_server.crons import scheduler
from tests.integration.agent_server import catalog_flows
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.waiting import wait_until

LEAP_DAYS = "0 0 29 2 *"
DUE_AT = datetime(2020, 2, 29, tzinfo=UTC)


@pytest.fixture(scope="module")
def mesh(new_cluster):
    """Two replicas of the API compete for each firing."""
    with (
        pytest.MonkeyPatch.context() as patch,
        new_cluster(Path(catalog_flows.__file__), workers=(), env=LONG_LEASE_ENV) as cluster,
    ):
        patch.setattr(scheduler, "_POLL_INTERVAL_SECONDS", 0.05)
        cluster.start()
        cluster.start("api")
        yield cluster


def fire_cron(mesh, cron, due_at=DUE_AT):
    """Make `cron` due, and return the ids of the executions that its firing has started."""
    known_ids = set(mesh.execute_sql("select id from recibo.executions"))
    mesh.execute_sql("update recibo.crons set next_at = %s where cron_id = %s", due_at, cron["cron_id"])
    wait_until(lambda: not mesh.execute_sql("select 1 from recibo.crons where next_at <= now()"))
    return [id for (id,) in set(mesh.execute_sql("select id from recibo.executions")) - known_ids]


def test_a_cron_fires_once_as_its_creator_even_if_the_firing_is_repeated(mesh, connect):
    cron = connect("sam").crons.create("greet", schedule=LEAP_DAYS)
    (execution_id,) = fire_cron(mesh, cron)
    assert mesh.wait_for_output(execution_id) == {"results": ["sam", "plain"]}
    # A replica that dies after it has created the run leaves the same firing due.
    assert fire_cron(mesh, cron) == []
    assert len(fire_cron(mesh, cron, DUE_AT.replace(year=2024))) == 1
    assert connect("sam").threads.search(metadata={"cron_id": cron["cron_id"]}) == []


def test_a_cron_uses_the_current_version_of_its_assistant_and_can_keep_its_threads(mesh, sdk):
    assistant_id = sdk.assistants.create("greet", context={"tone": "warm"})["assistant_id"]
    cron = sdk.crons.create(assistant_id, schedule=LEAP_DAYS, on_run_completed="keep")
    sdk.assistants.update(assistant_id, context={"tone": "dry"})
    mesh.wait_for_output(*fire_cron(mesh, cron))
    (thread,) = sdk.threads.search(metadata={"cron_id": cron["cron_id"]})
    assert thread["values"] == {"results": ["root", "dry"]}
    sdk.assistants.delete(assistant_id, delete_threads=True)
    assert sdk.crons.count(assistant_id=assistant_id) == sdk.threads.count(metadata={"cron_id": cron["cron_id"]}) == 0


def test_a_threads_cron_runs_in_that_thread_and_ends_with_it(mesh, sdk):
    thread_id = sdk.threads.create()["thread_id"]
    cron = sdk.crons.create_for_thread(thread_id, "greet", schedule=LEAP_DAYS, metadata={"kind": "digest"})
    mesh.wait_for_output(*fire_cron(mesh, cron))
    (run,) = sdk.runs.list(thread_id)
    assert run["metadata"].items() >= {"kind": "digest", "cron_id": cron["cron_id"]}.items()
    sdk.threads.delete(thread_id)
    sdk.threads.create(thread_id=thread_id)
    assert fire_cron(mesh, cron, DUE_AT.replace(year=2024)) == []
    assert sdk.crons.count(thread_id=thread_id) == 0


def test_a_firing_that_was_due_before_a_restore_is_skipped(mesh, sdk):
    cron = sdk.crons.create("greet", schedule=LEAP_DAYS)
    # The restore precedes the other tests' firings. Without `written_by`, this update would be detected as another one.
    statement = "update recibo.incarnation set restored_at = %s, written_by = pg_current_xact_id()::xid::text"
    mesh.execute_sql(statement, DUE_AT.timestamp() - 1)
    assert fire_cron(mesh, cron, DUE_AT.replace(year=2016)) == []


@pytest.mark.parametrize(
    "principal",
    [
        {"name": "revoked", "roles": ["starter"]},
        {"name": "vic", "roles": ["starter"]},
        {"name": "sam", "roles": ["starter"], "tenant": "former"},
        {"name": "oidc:ana", "roles": ["starter"]},
    ],
    ids=["token", "role", "tenant", "oidc-disabled"],
)
def test_a_cron_does_not_fire_after_its_creator_has_lost_access(mesh, sdk, principal):
    """The stored identity is replaced with one that the API's settings no longer accept."""
    cron = sdk.crons.create("greet", schedule=LEAP_DAYS)
    identity = json.dumps({"principal": principal}).encode()
    mesh.execute_sql("update recibo.crons set identity = %s where cron_id = %s", identity, cron["cron_id"])
    assert fire_cron(mesh, cron) == []


def test_a_cron_is_updated_searched_and_deleted(sdk, tag):
    cron = sdk.crons.create("greet", schedule=LEAP_DAYS, timezone="Asia/Tokyo", metadata={"tag": tag}, input={})
    id, next_run_date = cron["cron_id"], datetime.fromisoformat(cron["next_run_date"]).astimezone(UTC)
    assert (next_run_date.day, next_run_date.hour, cron["on_run_completed"]) == (28, 15, "delete")
    assert sdk.crons.update(id, end_time=next_run_date - timedelta(seconds=1))["next_run_date"] is None
    assert sdk.crons.update(id, end_time=None)["next_run_date"] == cron["next_run_date"]
    updated = sdk.crons.update(id, enabled=False, schedule="@daily", context={"tone": "dry"}, metadata={"n": 1})
    assert (updated["next_run_date"], updated["metadata"]) == (None, {"tag": tag, "n": 1})
    assert updated["payload"] == {"assistant_id": cron["assistant_id"], "input": {}, "context": {"tone": "dry"}}
    other_id = sdk.crons.create("nested", schedule=LEAP_DAYS, metadata={"tag": tag})["cron_id"]

    def search_ids(**options):
        return [found["cron_id"] for found in sdk.crons.search(metadata={"tag": tag}, select=["cron_id"], **options)]

    assert search_ids() == [other_id, id]
    assert search_ids(sort_by="created_at", sort_order="asc", limit=1) == [id]
    assert search_ids(enabled=False) == search_ids(assistant_id="greet") == [id]
    sdk.crons.delete(id)
    assert sdk.crons.count(metadata={"tag": tag}) == 1
    with pytest.raises(NotFoundError):
        sdk.crons.delete(id)


def test_a_starter_reaches_only_its_own_crons_and_threads(sdk, connect, tag):
    starter, cron_id = (
        connect("sam").crons,
        sdk.crons.create("greet", schedule=LEAP_DAYS, metadata={"tag": tag})["cron_id"],
    )
    assert (starter.count(metadata={"tag": tag}), connect("vic").crons.count(metadata={"tag": tag})) == (0, 1)
    for request in (
        lambda: starter.update(cron_id, enabled=False),
        lambda: starter.delete(cron_id),
        lambda: starter.create_for_thread(sdk.threads.create()["thread_id"], "greet", schedule=LEAP_DAYS),
    ):
        with pytest.raises(NotFoundError):
            request()
    with pytest.raises(PermissionDeniedError, match="integration"):
        starter.create("greet", schedule=LEAP_DAYS, context={"tone": "forged"})


def test_an_operator_who_changes_what_a_cron_runs_becomes_its_principal(mesh, connect):
    cron = connect("sam").crons.create("greet", schedule=LEAP_DAYS)
    assert connect("olga").crons.update(cron["cron_id"], timezone="Europe/Lisbon")["user_id"] == "sam"
    assert connect("olga").crons.update(cron["cron_id"], input={"operations": []})["user_id"] == "olga"
    assert mesh.wait_for_output(*fire_cron(mesh, cron))["results"][0] == "olga"


@pytest.mark.parametrize(
    "options",
    [{"schedule": "often"}, {"timezone": "Nowhere"}, {"input": {"unknown": 1}}, {"multitask_strategy": "other"}],
)
def test_an_invalid_cron_is_rejected_at_creation(sdk, options):
    with pytest.raises(UnprocessableEntityError):
        sdk.crons.create("greet", **{"schedule": LEAP_DAYS} | options)

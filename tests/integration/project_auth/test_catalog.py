"""Assistants and crons of the project's users."""

import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import NotFoundError

from tests.support.waiting import wait_until


def test_a_cron_runs_as_its_user_through_the_projects_handlers(mesh, connect):
    alice, bob = connect("alice"), connect("bob")
    assistant_id = alice.assistants.create("waits")["assistant_id"]
    with pytest.raises(NotFoundError):
        bob.crons.create(assistant_id, schedule="0 0 29 2 *")
    cron = alice.crons.create(assistant_id, schedule="0 0 29 2 *", on_run_completed="keep", metadata={"owner": "bob"})
    assert cron["metadata"] == {"owner": "alice"}
    assert (alice.crons.count(), bob.crons.count(), connect("carol+admin").crons.count()) == (1, 0, 1)
    assert "upstream-credential" not in str(alice.crons.search())
    mesh.execute_sql("update recibo.crons set next_at = now()")
    (thread,) = wait_until(lambda: alice.threads.search(metadata={"cron_id": cron["cron_id"]}))
    assert thread["metadata"]["owner"] == "alice"
    assert mesh.execute_sql("select requested_by from recibo.executions") == [(cron["user_id"],)]


def test_an_operator_lists_and_deletes_the_crons_of_one_user(mesh, connect):
    departed, remaining = connect("departed"), connect("remaining")
    for user in (departed, departed, remaining):
        user.crons.create("waits", schedule="0 0 29 2 *")
    with get_sync_client(url=mesh.get_replica("api").url, api_key="token-olga") as operator:
        for cron in operator.http.post("/runs/crons/search", json={"user_id": "auth:departed", "limit": 1000}):
            operator.crons.delete(cron["cron_id"])
    assert (departed.crons.count(), remaining.crons.count()) == (0, 1)

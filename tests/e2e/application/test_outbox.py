"""Two API replicas relay an application's outbox."""

import signal
import subprocess
import sys

import psycopg

from recibo import Outbox, StartReference
from recibo_api.outbox.relay import MAX_NOT_FOUND_RETRIES
from tests.support.waiting import wait_until

KILLED_APPLICATION = """
import os, signal, sys, psycopg
from recibo import Outbox

url, tag = sys.argv[1:]
committed, uncommitted = psycopg.connect(url), psycopg.connect(url)
Outbox(uncommitted).start("collecting", {"signal_count": 0}, key=tag + "-uncommitted")
Outbox(committed).start("collecting", {"signal_count": 0}, key=tag)
committed.commit()
os.kill(os.getpid(), signal.SIGKILL)
"""


def start_collecting(connection, key, signal_count=0, tenant=None, **options):
    outbox = Outbox(connection, tenant=tenant)
    return outbox.start("collecting", {"signal_count": signal_count}, key=key, labels={"key": key}, **options)


def wait_for_rows(database, key_prefix):
    """Return the `(state, execution_id, error)` of each row whose start key has the prefix, once none is pending."""
    query = "select state, execution_id, error from recibo_outbox where starts_with(start_key, %s) order by id"

    def fetch_if_processed():
        rows = database.execute(query, (key_prefix,)).fetchall()
        return rows if all(state != "pending" for state, *_ in rows) else None

    return wait_until(fetch_if_processed)


def count_executions(mesh, key):
    return len(mesh.client.executions(labels={"key": key}).items)


def count_signals(mesh, execution_id):
    return mesh.execute_sql("select count(*) from recibo.signals where execution_id = %s", execution_id)[0][0]


def test_only_a_committed_start_is_relayed_if_the_application_is_killed(mesh, database, application_url, tag):
    process = subprocess.run([sys.executable, "-c", KILLED_APPLICATION, application_url, tag])
    assert process.returncode == -signal.SIGKILL
    with database.transaction(force_rollback=True):
        start_collecting(database, f"{tag}-rolled-back")
    ((state, execution_id, _),) = wait_for_rows(database, tag)
    assert (state, mesh.wait_for_status(execution_id, "completed").requested_by) == ("delivered", "outbox:shop")


def test_signals_follow_their_start_and_turns_keep_their_order_with_two_relays(mesh, database, tag):
    with database.transaction():
        for index in range(5):
            reference = start_collecting(database, f"{tag}-signals-{index}", signal_count=4)
            for payload in range(4):
                Outbox(database).signal(reference, "item", payload)
            start_collecting(database, f"{tag}-turn-{index}", conversation_id=tag)
    execution_ids = {execution_id for _, execution_id, _ in wait_for_rows(database, f"{tag}-signals")}
    assert [mesh.wait_for_output(execution_id)["payloads"] for execution_id in execution_ids] == [[0, 1, 2, 3]] * 5
    turn_ids = [(execution_id,) for _, execution_id, _ in wait_for_rows(database, f"{tag}-turn")]
    assert turn_ids == mesh.execute_sql(
        "select id from recibo.executions where conversation_id = %s order by turn", tag
    )


def test_transactions_that_commit_out_of_order_are_all_relayed(mesh, database, application_url, tag):
    with psycopg.connect(application_url) as slow_connection:
        slow_reference = start_collecting(slow_connection, f"{tag}-slow", signal_count=1)
        with database.transaction():
            Outbox(database).signal(slow_reference, "item", 7)
            Outbox(database).signal(StartReference("collecting", f"{tag}-fast"), "item", 8)
            start_collecting(database, f"{tag}-fast", signal_count=1)
        assert [(state, error) for state, _, error in wait_for_rows(database, f"{tag}-fast")] == [
            ("delivered", None)
        ] * 2
    outputs = [mesh.wait_for_output(execution_id)["payloads"] for _, execution_id, _ in wait_for_rows(database, tag)]
    assert outputs == [[7], [7], [8], [8]]


def test_each_row_takes_effect_once_if_the_relays_are_killed_around_each_commit(mesh, database, application_url, tag):
    # Each stage has a start and a signal. Row locks stop them before Recibo's commit, or before the relay's own.
    stages = ("unclaimed", "claimed", "accepted", "delivered")
    with database.transaction():
        receivers = {stage: start_collecting(database, f"{tag}-receiver-{stage}", signal_count=2) for stage in stages}
    receiver_ids = {stage: wait_for_rows(database, receivers[stage].key)[0][1] for stage in stages}
    for receiver_id in receiver_ids.values():
        wait_until(lambda receiver_id=receiver_id: mesh.fetch_calls(receiver_id))

    def insert_rows(stage):
        with database.transaction():
            start_collecting(database, f"{tag}-{stage}", conversation_id=f"{tag}-{stage}")
            Outbox(database).signal(receiver_ids[stage], "item", 1, key=f"{tag}-{stage}")

    def select_rows(connection, stage, condition):
        query = f"select from recibo_outbox where %s in (start_key, signal_key) and {condition}"
        return connection.execute(query, (f"{tag}-{stage}",)).rowcount == 2

    def block_delivery(connection, stage):
        connection.execute("select pg_advisory_xact_lock(hashtextextended(%s, 7265))", (f"{tag}-{stage}",))
        connection.execute("select from recibo.executions where id = %s for update", (receiver_ids[stage],))
        insert_rows(stage)
        wait_until(lambda: select_rows(database, stage, "due_at > created_at + interval '1 second'"))

    def count_effects(stage):
        return count_executions(mesh, f"{tag}-{stage}"), count_signals(mesh, receiver_ids[stage])

    insert_rows("delivered")
    wait_until(lambda: select_rows(database, "delivered", "state = 'delivered'"))
    with psycopg.connect(mesh.postgres_url) as blocker, psycopg.connect(application_url) as outbox_blocker:
        block_delivery(blocker, "accepted")
        # The test's lock would also prevent the claim that retries a delivery, so the rows must be in flight.
        assert select_rows(outbox_blocker, "accepted", "state = 'pending' for update")
        blocker.rollback()
        wait_until(lambda: count_effects("accepted") == (1, 1))
        block_delivery(blocker, "claimed")
        for replica in mesh.services["api"]:
            replica.kill()
        insert_rows("unclaimed")
    database.execute("update recibo_outbox set due_at = now() where state = 'pending'")  # Expires the leases.
    mesh.start_stopped_replicas()
    for stage in stages:
        wait_until(lambda stage=stage: select_rows(database, stage, "state = 'delivered' and body is null"))
    assert [count_effects(stage) for stage in stages] == [(1, 1)] * 4


def test_a_bad_row_is_rejected_with_its_reason_and_blocks_no_other(mesh, database, tag):
    others_execution_id = mesh.start_flow("collecting", signal_count=1)
    insert = "insert into recibo_outbox (flow, start_key, conversation_id, body) values (%s, %s, %s, %s)"
    with database.transaction():
        outbox = Outbox(database)
        outbox.start("collecting", {"signal_count": "private-text"}, key=f"{tag}-0", conversation_id=tag)
        start_collecting(database, f"{tag}-1", conversation_id=tag, on_behalf_of="ana")
        database.execute(insert, ("collecting", f"{tag}-2", tag, "{"))
        database.execute(insert, ("no/flow", f"{tag}-3", tag, "{}"))
        database.execute(insert, ("collecting", f"{tag}-4", tag, "[" * 100_000))
        outbox.start("unknown", {}, key=f"{tag}-5", conversation_id=tag)
        outbox.start("collecting", {"signal_count": 0, "padding": "é" * 100_000}, key=f"{tag}-6", conversation_id=tag)
        outbox.signal(others_execution_id, "item", 1, key=tag)
        database.execute(
            "update recibo_outbox set failure_count = %s where state = 'pending'", (MAX_NOT_FOUND_RETRIES,)
        )
    *rejected_rows, (_, execution_id, _) = wait_for_rows(database, tag)
    expected_statuses = ["422", "403", "422", "422", "413", "404"]
    assert [(state, error[:3]) for state, _, error in rejected_rows] == [("rejected", s) for s in expected_statuses]
    assert mesh.wait_for_output(execution_id)["padding"] == "é" * 100_000
    query = "select error from recibo_outbox where signal_key = %s and state = 'rejected'"
    expected_error = f"404: There is no execution {others_execution_id}."
    assert wait_until(lambda: database.execute(query, (tag,)).fetchone()) == (expected_error,)

    repair = (
        "update recibo_outbox set body = replace(body, '\"private-text\"', '0'), state = 'pending' where start_key = %s"
    )
    database.execute(repair, (f"{tag}-0",))
    assert wait_for_rows(database, f"{tag}-0")[0][0] == "delivered"
    wait_until(lambda: "The outbox 'missing' is not available" in mesh.read_service_logs())
    logs = mesh.read_service_logs()
    assert "outbox row rejected" in logs
    assert [secret for secret in ("private-text", "outbox-password") if secret in logs] == []


def test_tenants_share_a_key_and_cannot_signal_each_other(mesh, database, tag):
    with database.transaction():
        for payload, tenant in enumerate(("acme", "globex")):
            reference = start_collecting(database, tag, signal_count=1, tenant=tenant)
            Outbox(database, tenant=tenant).signal(reference, "item", payload)
    (_, acme_id, _), _, (_, globex_id, _), _ = wait_for_rows(database, tag)
    executions = [mesh.wait_for_status(execution_id, "completed") for execution_id in (acme_id, globex_id)]
    assert [(item.tenant, item.output["payloads"]) for item in executions] == [("acme", [0]), ("globex", [1])]
    with database.transaction():
        Outbox(database, tenant="globex").signal(acme_id, "item", 2, key=tag)
    query = "select error from recibo_outbox where signal_key = %s"
    assert wait_until(lambda: database.execute(query, (tag,)).fetchone()[0]).startswith("404")

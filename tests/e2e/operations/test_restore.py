"""Restores PostgreSQL from a backup while NATS, the services and the fake external service keep their state.

Request and effect counts come from the fake external service.
"""

import contextlib
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from tests.support.cluster import CORE_SERVICES, Cluster
from tests.support.effects.helpers import (
    OFFICER_APPROVAL,
    build_step,
    count_requests_and_effects,
    wait_for_failure,
    wait_for_matching_call,
    wait_for_results,
)
from tests.support.fake_external_service import Gate
from tests.support.operations.helpers import (
    FLOWS_PATH,
    run_postgres_tool,
    run_recibo_json,
    start_steps_flow,
    suspend_services,
)
from tests.support.operations.restore import (
    create_backup,
    restore_backup,
    wait_for_in_doubt_call,
    wait_until_reconnected,
)
from tests.support.waiting import wait_until

EFFECTS = ("pay", "pay-again", "pay-lookup")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(scope="module")
def mesh(server, nats, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("mesh"), server.url, nats.url, FLOWS_PATH, ("work", *EFFECTS)) as mesh:
        mesh.start()
        yield mesh


def start_waiting_execution(mesh, *steps):
    """Start an execution that runs `steps` after a signal, and return its id once it waits for that signal."""
    execution_id = start_steps_flow(mesh, build_step("wait_for"), *steps)
    wait_for_matching_call(mesh, execution_id, kind="signal")
    return execution_id


def send_signal(mesh, execution_id):
    mesh.client.signal(execution_id, "go", "on")
    return execution_id


def get_idempotency_keys(mesh, tag):
    return {request.key for request in mesh.target.list_handler_requests(tag)}


@pytest.fixture(scope="module")
def restored(mesh, server):
    """Restore a dump that was taken before the executions applied their effects, and return their ids by tag.

    The dump contains the calls of the `open-*` executions. The `later-*` executions made their calls after the dump.
    """
    later_steps = {f"later-{name}": build_step(name, f"later-{name}") for name in EFFECTS}
    later_steps["later-keyed"] = build_step("pay-again", "later-keyed", key="order-1")
    later_steps["later-keyed-lookup"] = build_step("pay-lookup", "later-keyed-lookup", key="order-2")
    later_steps["later-approved"] = build_step("pay-again", "later-approved", approval=OFFICER_APPROVAL)
    execution_ids = {tag: start_waiting_execution(mesh, step) for tag, step in later_steps.items()}
    execution_ids["unsent"] = start_waiting_execution(mesh, build_step("pay", "unsent"))
    for tag in ("open-cancelled", "open-expired"):
        execution_ids[tag] = start_steps_flow(mesh, build_step("pay", tag, approval=OFFICER_APPROVAL))
        mesh.wait_for_questions(execution_ids[tag])
    with suspend_services(mesh, *EFFECTS):
        open_steps = {f"open-{name}": build_step(name, f"open-{name}") for name in EFFECTS}
        open_steps["open-lapsed"] = build_step("pay-again", "open-lapsed", idempotent=0.01)
        for tag, step in open_steps.items():
            execution_ids[tag] = start_steps_flow(mesh, step)
            wait_for_matching_call(mesh, execution_ids[tag], state="pending")
        backup = create_backup(mesh)
    for tag in later_steps:
        send_signal(mesh, execution_ids[tag])
    for tag in ("later-approved", "open-cancelled", "open-expired"):
        mesh.get_client_for("ana").approve(mesh.wait_for_questions(execution_ids[tag])[0].id)
    for tag in execution_ids.keys() - {"unsent"}:
        mesh.wait_for_output(execution_ids[tag])
        assert count_requests_and_effects(mesh, tag) == (1, 1)
    mesh.wait_for_questions(start_steps_flow(mesh, build_step("ask_number")))

    with suspend_services(mesh, "pay"):  # NATS keeps a message for a call that the restore will erase.
        erased_id = start_steps_flow(mesh, build_step("pay", "erased"))
        erased_call = wait_for_matching_call(mesh, erased_id, state="pending")
        restore_backup(mesh, server, backup)
        wait_until_reconnected(mesh)
    for tag in (*later_steps, "unsent"):
        send_signal(mesh, execution_ids[tag])
    return SimpleNamespace(execution_ids=execution_ids, erased_call_id=erased_call.id)


@pytest.mark.parametrize("tag", ["open-pay", "later-pay", "later-pay-again", "later-pay-lookup", "open-lapsed"])
def test_an_effect_that_no_key_protects_is_in_doubt_and_not_sent_again(mesh, restored, tag):
    call = wait_for_in_doubt_call(mesh, restored.execution_ids[tag])
    assert mesh.client.execution(restored.execution_ids[tag]).attention.reason == "in_doubt"
    assert (call.idempotency_key in get_idempotency_keys(mesh, tag)) == tag.startswith("open")
    mesh.client.resolve(call.id, "applied", output={"tag": tag, "value": "found", "serial": 0})
    assert wait_for_results(mesh, restored.execution_ids[tag])[-1] == "found"
    assert count_requests_and_effects(mesh, tag) == (1, 1)


@pytest.mark.parametrize("tag", ["open-pay-again", "later-keyed"])
def test_an_idempotent_effect_is_repeated_with_its_original_key(mesh, restored, tag):
    mesh.wait_for_output(restored.execution_ids[tag])
    assert count_requests_and_effects(mesh, tag) == (2, 1)
    assert len(get_idempotency_keys(mesh, tag)) == 1


@pytest.mark.parametrize("tag", ["open-pay-lookup", "later-keyed-lookup"])
def test_a_lookup_settles_an_effect_whose_key_is_the_same(mesh, restored, tag):
    mesh.wait_for_output(restored.execution_ids[tag])
    assert count_requests_and_effects(mesh, tag) == (1, 1)
    assert mesh.target.list_lookup_requests(tag)


def test_an_effect_resolved_as_not_applied_is_sent_once(mesh, restored):
    call = wait_for_in_doubt_call(mesh, restored.execution_ids["unsent"])
    assert count_requests_and_effects(mesh, "unsent") == (0, 0)
    mesh.client.resolve(call.id, "not_applied")
    mesh.wait_for_output(restored.execution_ids["unsent"])
    assert count_requests_and_effects(mesh, "unsent") == (1, 1)


def test_a_cancel_does_not_report_an_erased_effect_as_unapplied(mesh, restored):
    mesh.client.cancel(restored.execution_ids["open-cancelled"])
    mesh.client.resolve(wait_for_in_doubt_call(mesh, restored.execution_ids["open-cancelled"]).id, "not_applied")
    wait_for_matching_call(mesh, restored.execution_ids["open-cancelled"], state="cancelled")
    assert count_requests_and_effects(mesh, "open-cancelled") == (1, 1)


def test_an_erased_effect_whose_approval_expires_is_in_doubt_and_a_resolution_does_not_approve_it(mesh, restored):
    execution_id = restored.execution_ids["open-expired"]
    mesh.execute_sql(
        "update recibo.calls set due_at = now(), version = version + 1 where id like %s", f"{execution_id}%"
    )
    mesh.client.resolve(wait_for_in_doubt_call(mesh, execution_id).id, "not_applied")
    assert wait_for_failure(mesh, execution_id).category == "expired"
    assert count_requests_and_effects(mesh, "open-expired") == (1, 1)


def test_a_message_from_before_the_restore_starts_nothing(mesh, restored):
    wait_until(lambda: any(restored.erased_call_id in message.reason for message in mesh.client.set_aside().items))
    assert count_requests_and_effects(mesh, "erased") == (0, 0)


def test_new_executions_run_normally_and_store_the_schemas_missing_from_the_dump(mesh, restored, tag):
    execution_id = start_steps_flow(mesh, build_step("ask_number"), build_step("pay", tag))
    (question,) = mesh.wait_for_questions(execution_id)
    assert question.answer_schema["type"] == "integer"
    mesh.client.answer(question.id, 7)
    mesh.wait_for_output(execution_id)
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_a_second_recorded_restore_does_not_treat_a_new_idempotency_key_as_the_original(mesh, restored):
    execution_id = restored.execution_ids["later-approved"]
    (question,) = mesh.wait_for_questions(execution_id)
    run_recibo_json(mesh, "restored")
    mesh.get_client_for("ana").approve(question.id)
    wait_for_in_doubt_call(mesh, execution_id)
    assert count_requests_and_effects(mesh, "later-approved") == (1, 1)


def test_a_restore_into_a_database_with_open_connections_is_detected(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/slow", gate := Gate())
    execution_id = start_waiting_execution(
        mesh, build_step("pay", tag, value=1), build_step("work", f"{tag}/slow", value=2)
    )
    backup = create_backup(mesh)
    send_signal(mesh, execution_id)
    gate.wait_until_reached()  # The orchestrator's in-memory state is now two steps ahead of the dump.
    with suspend_services(mesh, *CORE_SERVICES):
        options = ("--clean", "--single-transaction", "--dbname", mesh.postgres_url)
        run_postgres_tool("pg_restore", *options, input=backup)
    gate.open()
    call = wait_for_in_doubt_call(mesh, send_signal(mesh, execution_id))
    mesh.client.resolve(call.id, "applied", output={"tag": tag, "value": 1, "serial": 0})
    assert wait_for_results(mesh, execution_id) == ["on", 1, 2]
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_nothing_lost_clears_only_the_latest_restore(mesh, server, tag):
    older_id = start_waiting_execution(mesh, build_step("pay", f"{tag}/older"))
    run_recibo_json(mesh, "restored")
    in_doubt_id, unstarted_id = (
        start_waiting_execution(mesh, build_step("pay", f"{tag}/in-doubt")),
        start_waiting_execution(mesh, build_step("pay", f"{tag}/unstarted")),
    )
    restore_backup(mesh, server, create_backup(mesh))
    wait_until_reconnected(mesh)
    wait_for_in_doubt_call(mesh, send_signal(mesh, in_doubt_id))
    wait_for_in_doubt_call(mesh, send_signal(mesh, older_id))
    assert run_recibo_json(mesh, "restored", "--nothing-lost")["executions"] >= 3
    mesh.wait_for_output(send_signal(mesh, unstarted_id))
    mesh.wait_for_output(in_doubt_id)
    assert len(wait_for_in_doubt_call(mesh, older_id).history) == 2
    assert [count_requests_and_effects(mesh, f"{tag}/{name}") for name in ("in-doubt", "unstarted", "older")] == [
        (1, 1),
        (1, 1),
        (0, 0),
    ]


@contextlib.contextmanager
def stop_postgres(mesh, server):
    """Stop PostgreSQL and suspend the core services until the block ends. The block may start PostgreSQL earlier."""
    with suspend_services(mesh, *CORE_SERVICES):
        server.stop_child()
        yield
        server.start()
    wait_until_reconnected(mesh)


def test_a_restart_a_crash_and_a_vacuum_are_not_detected_as_a_restore(mesh, server, tag):
    execution_id = start_waiting_execution(mesh, build_step("pay", tag))
    mesh.execute_sql("vacuum (full, freeze) recibo.incarnation")
    with stop_postgres(mesh, server):
        server.start()
        server.kill()
    mesh.wait_for_output(send_signal(mesh, execution_id))
    assert count_requests_and_effects(mesh, tag) == (1, 1)


@pytest.mark.parametrize("restore_method", ["snapshot", "recovery"])
def test_a_file_level_restore_puts_effects_in_doubt(mesh, server, tag, restore_method):
    """The operator reports the snapshot with `recibo restored`. Archive recovery is detected automatically."""
    execution_id, copy_directory = start_waiting_execution(mesh, build_step("pay", tag)), server.directory / "copy"
    with stop_postgres(mesh, server):
        subprocess.run(["cp", "-a", server.data_directory, copy_directory], check=True)
    mesh.wait_for_output(send_signal(mesh, execution_id))
    with stop_postgres(mesh, server):
        shutil.rmtree(server.data_directory)
        copy_directory.rename(server.data_directory)
        if restore_method == "recovery":
            (server.data_directory / "recovery.signal").touch()
            (server.data_directory / "postgresql.auto.conf").write_text(
                "restore_command = 'false'\nhot_standby = off\n"
            )
        else:
            server.start()
            assert run_recibo_json(mesh, "restored")["executions"] >= 1
    wait_for_in_doubt_call(mesh, send_signal(mesh, execution_id))
    assert count_requests_and_effects(mesh, tag) == (1, 1)

"""A specialist's effect is applied once, and its model response is paid for once, across crashes and long waits."""

import base64
import itertools
import os
import threading
from pathlib import Path

import psycopg
import pytest

from recibo_platform.engine.retention import prune_conversations
from recibo_testing.fake_provider.server import Provider, Reply
from tests.support.cluster import CORE_SERVICES, build_worker_entry
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.isolation import run_with_database
from tests.support.operations.restore import (
    create_backup,
    restore_backup,
    wait_for_in_doubt_call,
    wait_until_reconnected,
)
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def provider():
    amounts = itertools.count(100)
    with Provider(lambda request: str(next(amounts))) as provider:
        yield provider


@pytest.fixture(scope="module")
def mesh(new_cluster, provider):
    clerk = {"handler": "flows:handle_clerk", "effects": ["pay", "pay-approved"], "concurrency": 1}
    workers = {"clerk": ("specialists", clerk)} | {name: build_worker_entry(name) for name in clerk["effects"]}
    with new_cluster(Path(__file__).with_name("flows.py"), workers=workers) as cluster:
        cluster.workspace["effects"]["pay-again"] = build_worker_entry("pay-again")[1]
        cluster.workspace["engines"] = {"main": provider.engine}
        cluster.save_workspace()
        cluster.env["RECIBO_ENCRYPTION_KEYS"] = base64.b64encode(os.urandom(32)).decode()
        cluster.env["RECIBO_PARK_AFTER"] = "1"
        cluster.start("gateway", *CORE_SERVICES, *workers)
        yield cluster


def start_clerk(mesh, tag, **options):
    return mesh.start_flow("delegating", tag=tag, options=options)


def check_applied_and_paid_once(mesh, provider, execution_id, tag):
    result = mesh.wait_for_output(execution_id)["result"]
    assert [request.value for request in mesh.target.list_handler_requests(tag)] == [result]
    assert sum(tag in request.text for request in provider.requests) == 1


@pytest.mark.parametrize("suffix", ["-before", "", "-after"], ids=["before", "during", "after"])
def test_sigkill_of_the_specialist_repeats_no_effect_and_no_model_request(mesh, provider, tag, suffix):
    mesh.target.enqueue_responses(tag + suffix, gate := Gate())
    execution_id = start_clerk(mesh, tag)
    gate.wait_until_reached()
    mesh.kill_and_restart("clerk")
    gate.open()
    check_applied_and_paid_once(mesh, provider, execution_id, tag)
    assert len(mesh.target.list_handler_requests(f"{tag}-before")) == 2


def test_the_attempt_after_a_failed_one_gets_the_response_that_led_to_the_effect(mesh, provider, tag):
    mesh.target.enqueue_responses(f"{tag}-after", *[build_scripted_response("fail")] * 2)
    check_applied_and_paid_once(mesh, provider, start_clerk(mesh, tag), tag)


def test_a_response_that_the_client_did_not_receive_is_not_replayed(mesh, provider, tag):
    mesh.target.enqueue_responses(f"{tag}-after", build_scripted_response("fail"))
    result = mesh.wait_for_output(start_clerk(mesh, tag, try_count=2))["result"]
    assert sum(tag in request.text for request in provider.requests) == 2
    assert len(mesh.target.list_handler_requests(f"{tag}-before")) == 2
    assert [request.value for request in mesh.target.list_handler_requests(tag)] == [result]


def test_a_replayed_response_that_the_client_did_not_receive_is_replayed_again(mesh, provider, tag):
    mesh.target.enqueue_responses(f"{tag}-after", build_scripted_response("fail"))
    check_applied_and_paid_once(mesh, provider, start_clerk(mesh, tag, try_count=2, resending_attempt=2), tag)


def test_a_response_whose_client_disconnected_is_not_pinned(mesh, provider, tag, monkeypatch):
    replies = iter([Reply("lost", hold=(hold := threading.Event())), "received", "unexpected"])
    monkeypatch.setattr(provider, "script", lambda request: next(replies))
    mesh.target.enqueue_responses(f"{tag}-disconnect", disconnect_gate := Gate())
    mesh.target.enqueue_responses(f"{tag}-resend", resend_gate := Gate())
    mesh.target.enqueue_responses(f"{tag}-after", build_scripted_response("fail"))
    execution_id = start_clerk(mesh, tag, disconnects=True)
    wait_until(lambda: provider.seen(tag))
    disconnect_gate.open()
    resend_gate.wait_until_reached()
    hold.set()
    wait_until(lambda: [record for record in mesh.fetch_calls(execution_id)[0].model_requests if record.seconds])
    resend_gate.open()
    assert mesh.wait_for_output(execution_id)["result"] == "received"
    assert [request.value for request in mesh.target.list_handler_requests(tag)] == ["received"]


def test_a_specialist_that_waits_for_an_approval_holds_no_slot_and_spends_no_attempt(mesh, provider, tag):
    execution_id = start_clerk(mesh, tag, effect="pay-approved")
    (question,) = mesh.wait_for_questions(execution_id)
    assert mesh.wait_for_output(start_clerk(mesh, "other"))["result"]  # The worker has one slot.
    mesh.wait_until_parked(execution_id)
    mesh.kill_and_restart("ledger")
    mesh.get_client_for("ana").approve(question.id)
    check_applied_and_paid_once(mesh, provider, execution_id, tag)
    delegation = mesh.fetch_calls(execution_id)[0]
    assert (delegation.attempts, delegation.history[-1].outcome) == (1, "succeeded")
    assert "suspended" in [attempt.category for attempt in delegation.history]


def test_a_handler_that_catches_its_suspension_gets_no_model_response(mesh, tag):
    execution_id = start_clerk(mesh, tag, effect="pay-approved", catches=True)
    (request,) = wait_until(lambda: mesh.target.list_handler_requests(f"{tag}-caught"))
    assert request.value == 401
    mesh.get_client_for("ana").approve(mesh.wait_for_questions(execution_id)[0].id)
    assert mesh.wait_for_output(execution_id)["result"] == mesh.target.applied[tag][0].value


def test_the_ledger_refuses_an_effect_that_the_entry_does_not_list(mesh, tag):
    execution_id = start_clerk(mesh, tag, effect="pay-again", catches=True)
    assert "may not request the effect 'pay-again'" in mesh.wait_for_output(execution_id)["result"]["error"]
    assert [call.name for call in mesh.fetch_calls(execution_id)] == ["clerk"]


def test_a_fork_reuses_the_effect_of_a_specialist(mesh, provider, tag):
    script, provider.script = provider.script, lambda request: "7"
    try:
        mesh.wait_for_output(execution_id := start_clerk(mesh, tag))
        checkpoint = next(item for item in mesh.client.checkpoints(execution_id).items if "delegate_task" in item.next)
        fork = mesh.client.fork(execution_id, checkpoint.id)
        assert mesh.wait_for_output(fork.execution_id)["result"] == "7"
    finally:
        provider.script = script
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_an_input_and_an_output_above_the_message_limit_are_transferred_in_chunks(mesh, provider, tag):
    check_applied_and_paid_once(mesh, provider, start_clerk(mesh, tag, repeat_count=400_000), tag)


def count_stored_rows(mesh, execution_id):
    """Return the execution's number of calls, and its number of model requests."""
    with psycopg.connect(mesh.postgres_url) as connection:
        return connection.execute(
            "select (select count(*) from recibo.calls where left(id, 28) = %(id)s), "
            "(select count(*) from recibo.model_requests where left(call_id, 28) = %(id)s)",
            {"id": execution_id},
        ).fetchone()


@pytest.mark.parametrize("operation", ["erasure", "retention"])
def test_nested_calls_and_pinned_responses_are_deleted_only_after_the_execution_has_ended(
    mesh, provider, tag, operation
):
    def delete_and_count_rows():
        if operation == "erasure":
            mesh.client.erase({"customer": tag})
        else:
            run_with_database(mesh, lambda database: prune_conversations(database, 0, ""))
        return count_stored_rows(mesh, execution_id)

    input = {"tag": tag, "options": {"effect": "pay-approved"}}
    execution_id = mesh.client.start("delegating", input, labels={"customer": tag}).execution_id
    (question,) = mesh.wait_for_questions(execution_id)
    assert delete_and_count_rows() == (2, 1)
    mesh.get_client_for("ana").approve(question.id)
    check_applied_and_paid_once(mesh, provider, execution_id, tag)
    wait_until(lambda: delete_and_count_rows() == (0, 0))


def test_an_effect_that_a_restore_lost_is_in_doubt_although_its_specialist_is_still_running(mesh, postgres, tag):
    mesh.target.enqueue_responses(f"{tag}-before", gate_before_effect := Gate())
    mesh.target.enqueue_responses(f"{tag}-after", gate_after_effect := Gate())
    execution_id = start_clerk(mesh, tag)
    gate_before_effect.wait_until_reached()
    backup = create_backup(mesh)
    gate_before_effect.open()
    gate_after_effect.wait_until_reached()
    restore_backup(mesh, postgres, backup)
    gate_after_effect.open()
    wait_until_reconnected(mesh)
    assert wait_for_in_doubt_call(mesh, execution_id).name == "pay"
    assert len(mesh.target.list_handler_requests(tag)) == 1

"""Cancelled awaits and timeouts across parks and SIGKILLs, with effects counted at the external service."""

import pytest

from recibo import ReciboError
from tests.support.crash_scenarios import (
    INTERRUPTION_MODES,
    count_applied_effects,
    count_handler_requests,
    crash_scenario,
    start_and_interrupt,
    wait_for_attention,
)
from tests.support.fake_external_service import Gate, build_scripted_response, respond_with_success
from tests.support.waiting import wait_until

FLOWS = "withdrawals.py"
WORKERS = ("pay", "pay-approved")


def find_call(mesh, execution_id, name):
    (call,) = (call for call in mesh.fetch_calls(execution_id) if call.name == name)
    return call


@pytest.mark.parametrize("mode", INTERRUPTION_MODES)
@crash_scenario
def test_a_timed_out_approval_closes_and_a_replay_pays_only_the_fallback(mesh, tag, mode):
    execution_id = yield from start_and_interrupt(mesh, mode, "approval-with-timeout", tag, value=0.2)
    assert mesh.wait_for_output(execution_id)["log"] == ["fallback"]
    approval = find_call(mesh, execution_id, "pay-approved")
    assert approval.error.message == "Its node stopped waiting for it."
    with pytest.raises(ReciboError):
        mesh.get_client_for("ana").approve(approval.id)
    assert count_applied_effects(mesh, tag) == {"fallback": 1}


@pytest.mark.parametrize("flow", ["approval-with-timeout", "approval-with-sleep"])
@crash_scenario
def test_a_timeout_keeps_its_deadline_across_a_park_and_a_kill(mesh, tag, flow):
    execution_id = mesh.start_flow(flow, tag=tag, value=3600)
    mesh.wait_until_parked(execution_id)
    yield
    timer = find_call(mesh, execution_id, "timeout")
    query = "select date_part('epoch', due_at - opened_at) from recibo.calls where id = %s"
    assert mesh.execute_sql(query, timer.id)[0][0] == pytest.approx(3600, abs=30)
    mesh.execute_sql("update recibo.calls set due_at = now() where id = %s", timer.id)
    assert mesh.wait_for_output(execution_id)["log"] == ["fallback"]
    assert count_applied_effects(mesh, tag) == {"fallback": 1}


@pytest.mark.parametrize("mode", INTERRUPTION_MODES)
@crash_scenario
def test_a_timed_out_wait_does_not_consume_the_next_signal(mesh, tag, mode):
    execution_id = yield from start_and_interrupt(mesh, mode, "signal-with-timeout", tag, value=0.2)
    wait_until(lambda: count_handler_requests(mesh, tag, "pause"))
    mesh.client.signal(execution_id, "number", 7)
    assert mesh.wait_for_output(execution_id)["log"] == ["timeout", 7]


@pytest.mark.parametrize("outcome", ["not_applied", "retry", "release"])
@crash_scenario
def test_a_started_effect_blocks_the_fallback_across_a_kill(mesh, tag, outcome):
    mesh.target.enqueue_responses(
        f"{tag}/first",
        payment_gate := Gate(
            build_scripted_response("not_applied") if outcome == "not_applied" else respond_with_success
        ),
    )
    execution_id = mesh.start_flow("payment-with-cancellation", tag=tag)
    call_id = payment_gate.wait_until_reached().call
    mesh.client.signal(execution_id, "cancel-payment")
    wait_until(
        lambda: mesh.execute_sql("select receipt ->> 'withdrawal' from recibo.calls where id = %s", call_id)[0][0]
    )
    yield
    assert count_handler_requests(mesh, tag, "fallback") == 0
    payment_gate.open()
    if outcome == "not_applied":
        assert mesh.wait_for_output(execution_id)["log"] == ["fallback"]
        assert (count_handler_requests(mesh, tag, "first"), count_applied_effects(mesh, tag)) == (1, {"fallback": 1})
        return
    attention = wait_for_attention(mesh, execution_id)
    assert (attention.reason, attention.calls[0], count_applied_effects(mesh, tag)) == (
        "withdrawn",
        call_id,
        {"first": 1},
    )
    mesh.client.retry(execution_id, release=outcome == "release")
    if outcome == "release":
        assert mesh.wait_for_output(execution_id)["log"] == ["fallback"]
        assert count_applied_effects(mesh, tag) == {"first": 1, "fallback": 1}
    else:
        assert mesh.wait_for_output(execution_id)["log"] == ["first"]
        assert count_applied_effects(mesh, tag) == {"first": 1}


def test_a_signal_that_precedes_the_timeout_is_received_after_a_ledger_outage(mesh, tag):
    early_id, late_id = (mesh.start_flow("signal-with-timeout", tag=f"{tag}-{n}", value=3600) for n in range(2))
    for execution_id in (early_id, late_id):
        mesh.wait_until_parked(execution_id)
    wait_until(lambda: not mesh.execute_sql("select from recibo.calls where due_at <= now() and id >= %s", early_id))
    mesh.get_replica("ledger").kill()

    mesh.client.signal(early_id, "number", 7)
    timer_ids = [find_call(mesh, execution_id, "timeout").id for execution_id in (early_id, late_id)]
    mesh.execute_sql("update recibo.calls set due_at = now() where id = any(%s)", timer_ids)
    for execution_id in (early_id, late_id):
        mesh.client.signal(execution_id, "number", 8)
    mesh.get_replica("ledger").start()

    assert mesh.wait_for_output(early_id)["log"] == [7]
    assert mesh.wait_for_output(late_id)["log"] == ["timeout", 8]


def test_an_execution_parks_only_after_its_non_durable_work_has_finished(mesh, tag):
    execution_id = mesh.start_flow("plain-work-beside-a-wait", tag=tag, value=1.6)
    mesh.wait_until_parked(execution_id)
    assert count_applied_effects(mesh, tag) == {"after-work": 1}


def test_a_stalled_event_loop_does_not_park_a_node_that_has_its_result(mesh, tag):
    execution_id = mesh.start_flow("stall-beside-a-wait", tag=tag, value=1.2)
    wait_until(lambda: {"execution.completed", "execution.parked"} & set(mesh.fetch_event_types(execution_id)))
    assert "execution.parked" not in mesh.fetch_event_types(execution_id)

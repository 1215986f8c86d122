"""Delegations, timers and signals, and the cancellation and retry of their executions."""

import itertools
import signal

import psutil
import pytest

from recibo_worker.progress_buffer import MAX_BUFFERED_MESSAGES
from tests.support.effects.helpers import (
    build_step,
    count_requests_and_effects,
    expect_api_error,
    expire_call,
    run_effects_cluster,
    start_steps_flow,
    wait_for_failure,
    wait_for_matching_call,
    wait_for_results,
)
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with run_effects_cluster(new_cluster, "work", "work-plain", "work-verbose", "pay") as cluster:
        yield cluster


def get_retry_delays(call):
    """Return the delays between consecutive attempts of `call`, in seconds on the ledger's clock."""
    return [(new.started_at - old.ended_at).total_seconds() for old, new in itertools.pairwise(call.history)]


def test_a_flow_delegates_and_applies_its_effect_once(mesh, tag):
    execution_id = start_steps_flow(mesh, build_step("work", tag, value=7), build_step("pay", f"{tag}/pay"))
    assert wait_for_results(mesh, execution_id)[0]["value"] == 7
    assert (count_requests_and_effects(mesh, tag), count_requests_and_effects(mesh, f"{tag}/pay")) == ((1, 0), (1, 1))


def test_a_specialist_is_retried_with_the_same_ids_and_exponential_backoff(mesh, tag):
    mesh.target.enqueue_responses(
        tag, build_scripted_response("fail"), build_scripted_response("return", result="prose")
    )
    wait_for_results(mesh, execution_id := start_steps_flow(mesh, build_step("work", tag, backoff=0.4)))
    requests, (call,) = mesh.target.list_handler_requests(tag), mesh.fetch_calls(execution_id)
    assert [(request.attempt, request.call, request.execution) for request in requests] == [
        (n, call.id, execution_id) for n in (1, 2, 3)
    ]
    assert [attempt.category for attempt in call.history] == ["handler_error", "invalid_output", None]
    assert get_retry_delays(call)[0] >= 0.29 and get_retry_delays(call)[1] >= 0.59


def test_a_call_that_exhausts_its_attempts_fails_with_the_last_error(mesh, tag):
    mesh.target.enqueue_responses(
        tag, build_scripted_response("fail"), build_scripted_response("fail", message="still broken")
    )
    error = wait_for_failure(mesh, start_steps_flow(mesh, build_step("work", tag, attempts=2)))
    assert (error.category, error.attempts, count_requests_and_effects(mesh, tag)) == ("handler_error", 2, (2, 0))
    assert "still broken" in error.message


def test_non_retryable_stops_the_retries(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"))
    caught = wait_for_results(mesh, start_steps_flow(mesh, build_step("work", tag, catch=True)))[0]
    assert (caught["caught"], caught["attempts"], count_requests_and_effects(mesh, tag)) == ("CallFailed", 1, (1, 0))


@pytest.mark.parametrize("name", ["work", "pay"])
def test_retry_after_does_not_count_toward_the_attempt_limit(mesh, tag, name):
    mesh.target.enqueue_responses(
        tag, build_scripted_response("wait", seconds=0.3), *[build_scripted_response("wait", seconds=0)] * 25
    )
    execution_id = start_steps_flow(mesh, build_step(name, tag, attempts=1))
    wait_for_results(mesh, execution_id)
    assert [request.attempt for request in mesh.target.list_handler_requests(tag)] == [1] * 27
    assert len(mesh.target.applied[tag]) == (name == "pay")


def test_a_timeout_starts_at_the_claim_and_not_in_the_queue(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/busy", *(gates := [Gate(), Gate()]))
    start_steps_flow(mesh, *[build_step("work-plain", f"{tag}/busy")] * 2, flow="concurrent-steps")
    for gate in gates:
        gate.wait_until_reached()
    wait_for_matching_call(
        mesh, queued := start_steps_flow(mesh, build_step("work-plain", tag, timeout=2, attempts=1)), waits_for="worker"
    )
    mesh.target.enqueue_responses(f"{tag}/slow", build_scripted_response("sleep", seconds=600))
    assert (
        wait_for_failure(
            mesh, start_steps_flow(mesh, build_step("work", f"{tag}/slow", timeout=2, attempts=1))
        ).category
        == "timeout"
    )
    assert count_requests_and_effects(mesh, tag) == (0, 0)
    for gate in gates:
        gate.open()
    wait_for_results(mesh, queued)
    assert count_requests_and_effects(mesh, tag) == (1, 0)


@pytest.mark.parametrize("message_count", [5000, pytest.param(MAX_BUFFERED_MESSAGES + 7, marks=pytest.mark.slow)])
def test_a_burst_of_progress_messages_is_stored_before_the_result_or_counted_as_dropped(mesh, tag, message_count):
    execution_id = start_steps_flow(mesh, build_step("work-verbose", tag, value=message_count))
    wait_for_results(mesh, execution_id)
    events = [event for event in mesh.client.events(execution_id, follow=False) if event.call_id]
    dropped_count = max(message_count - MAX_BUFFERED_MESSAGES, 0)
    expected = [f"[Progress notes dropped: {dropped_count}]"] if dropped_count else []
    expected += map(str, range(dropped_count + 1, message_count + 1))
    assert [event.detail["message"] for event in events[2:-1]] == expected
    assert events[-1].type == "call.completed"


def test_a_blocked_sync_handler_reports_progress_and_a_resent_message_is_deduplicated(mesh, tag):
    def fetch_progress_messages():
        events = mesh.client.events(execution_id, follow=False)
        return [event.detail["message"] for event in events if event.type == "call.progress"]

    mesh.target.enqueue_responses(tag, gate := Gate())
    with RawNatsClient(mesh.nats_url) as nats_client:
        nats_client.subscribe_to_subject(mesh.subjects.get_ledger_subject("work-plain", "*"))
        execution_id = start_steps_flow(mesh, build_step("work-plain", tag))
        assert wait_until(fetch_progress_messages) == [f"starting {tag}"]
        progress_request = wait_until(
            lambda: [message for message in nats_client.received_messages if f"starting {tag}".encode() in message.data]
        )[0]
        nats_client.request(
            progress_request.subject, progress_request.data, mesh.subjects.get_inbox_prefix("work-plain")
        )
    assert fetch_progress_messages() == [f"starting {tag}"]
    gate.open()
    wait_for_results(mesh, execution_id)


def test_a_cancel_stops_a_running_specialist(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution_id = start_steps_flow(mesh, build_step("work", tag), build_step("pay", f"{tag}/pay"))
    gate.wait_until_reached()
    worker = psutil.Process(gate.blocked_request.pid)

    def list_target_connections():
        return {
            connection.laddr
            for connection in worker.net_connections()
            if connection.raddr and connection.raddr.port == mesh.target.server_port
        }

    initial_connections = list_target_connections()
    assert mesh.client.cancel(execution_id).error.category == "cancelled"
    wait_until(lambda: initial_connections - list_target_connections(), timeout=10)
    gate.open()
    assert ([call.state for call in mesh.fetch_calls(execution_id)], count_requests_and_effects(mesh, tag)) == (
        ["cancelled"],
        (1, 0),
    )


def test_a_cancel_ends_effects_that_have_not_started(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/later", build_scripted_response("wait", seconds=600))
    between_attempts = start_steps_flow(mesh, build_step("pay", f"{tag}/later"))
    wait_for_matching_call(mesh, between_attempts, waits_for="time")
    mesh.signal_replica(mesh.get_replica("pay"), signal.SIGSTOP)
    try:
        wait_for_matching_call(mesh, queued := start_steps_flow(mesh, build_step("pay", tag)), waits_for="worker")
        for execution_id in (between_attempts, queued):
            mesh.client.cancel(execution_id)
            assert mesh.fetch_calls(execution_id)[0].state == "cancelled"
    finally:
        mesh.resume_replicas()
    wait_for_results(mesh, start_steps_flow(mesh, build_step("pay", f"{tag}/behind")))
    assert (count_requests_and_effects(mesh, tag), count_requests_and_effects(mesh, f"{tag}/later")) == ((0, 0), (1, 0))


def test_cancel_is_idempotent_and_is_rejected_for_a_completed_execution(mesh, tag):
    cancelled, completed = start_steps_flow(mesh, build_step("sleep", value="1h")), start_steps_flow(mesh)
    assert mesh.client.cancel(cancelled) == mesh.client.cancel(cancelled)
    wait_for_results(mesh, completed)
    with expect_api_error(409, "already completed"):
        mesh.client.cancel(completed)
    for execution_id in (cancelled, completed):
        with expect_api_error(409):
            mesh.client.retry(execution_id)


def test_a_retry_reopens_only_the_failure_that_ended_the_execution(mesh, tag):
    caught, paid, fatal = f"{tag}/caught", f"{tag}/paid", f"{tag}/fatal"
    mesh.target.enqueue_responses(caught, build_scripted_response("not_applied", retry=False))
    mesh.target.enqueue_responses(fatal, build_scripted_response("give_up"), build_scripted_response("fail"))
    execution_id = start_steps_flow(
        mesh, build_step("pay", caught, catch=True), build_step("pay", paid), build_step("work", fatal, attempts=2)
    )
    assert wait_for_failure(mesh, execution_id).calls == (mesh.fetch_calls(execution_id)[2].id,)
    assert mesh.client.retry(execution_id).error is None
    assert wait_for_results(mesh, execution_id)[0]["category"] == "not_applied"
    assert [count_requests_and_effects(mesh, name) for name in (caught, paid, fatal)] == [(1, 0), (1, 1), (3, 0)]


def test_a_retry_reopens_the_calls_that_the_failure_cancelled(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/pay", build_scripted_response("wait", seconds=600))
    mesh.target.enqueue_responses(tag, gate := Gate(build_scripted_response("give_up")))
    execution_id = start_steps_flow(
        mesh, build_step("work", tag), build_step("pay", f"{tag}/pay"), flow="concurrent-steps"
    )
    wait_for_matching_call(mesh, execution_id, waits_for="time")
    gate.open()
    wait_for_matching_call(mesh, execution_id, state="cancelled")
    mesh.client.retry(execution_id)
    wait_for_results(mesh, execution_id)
    assert (count_requests_and_effects(mesh, tag), count_requests_and_effects(mesh, f"{tag}/pay")) == ((2, 0), (2, 1))


def test_a_retry_is_rejected_once_the_conversation_has_a_later_execution(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"))
    first = mesh.client.start("sequential-steps", {"steps": [build_step("work", tag)]}, wait=60)
    mesh.client.start("sequential-steps", {"steps": []}, conversation_id=first.conversation_id)
    with expect_api_error(409, "not the latest"):
        mesh.client.retry(first.execution_id)


def test_a_sleep_lasts_its_duration_and_survives_parking(mesh):
    short_sleep_id, long_sleep_id = (
        start_steps_flow(mesh, build_step("sleep", value="300ms")),
        start_steps_flow(mesh, build_step("sleep", value="3d")),
    )
    wait_for_results(mesh, short_sleep_id)
    (timer,) = mesh.fetch_calls(short_sleep_id)
    assert (timer.settled_at - timer.opened_at).total_seconds() >= 0.3
    mesh.wait_until_parked(long_sleep_id)
    assert mesh.client.execution(long_sleep_id).status == "waiting"
    mesh.execute_sql(
        "update recibo.calls set due_at = due_at - interval '3 days' where id = %s",
        mesh.fetch_calls(long_sleep_id)[0].id,
    )
    assert wait_for_results(mesh, long_sleep_id) == [None]


def test_early_signals_are_buffered_in_order_and_deduplicated_by_key(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    waits = [build_step("wait_for", "go", value="int", timeout=0, catch=True)] * 3
    execution_id = start_steps_flow(mesh, build_step("work", tag), *waits)
    for name, payload, key in [("go", 1, "a"), ("go", 1, "a"), ("other", 9, "a"), ("go", 2, "b")]:
        mesh.client.signal(execution_id, name, payload, key=key)
    with expect_api_error(422, "another payload"):
        mesh.client.signal(execution_id, "go", 3, key="a")
    gate.open()
    *_, first, second, third = wait_for_results(mesh, execution_id)
    assert (first, second, third["caught"]) == (1, 2, "Expired")
    mesh.client.signal(execution_id, "go", 2, key="b")
    with expect_api_error(409, "has ended"):
        mesh.client.signal(execution_id, "go", 3)


def test_two_callers_may_signal_under_the_same_key(mesh):
    steps = [build_step("wait_for", "vote", value="str")] * 2
    execution_id = mesh.get_client_for("sam").start("concurrent-steps", {"steps": steps}).execution_id
    for principal in ("sam", "olga"):
        mesh.get_client_for(principal).signal(execution_id, "vote", principal, key="1")
    assert sorted(wait_for_results(mesh, execution_id)) == ["olga", "sam"]


def test_a_signal_resumes_a_parked_execution_and_replay_does_not_consume_it_again(mesh):
    execution_id = start_steps_flow(mesh, *[build_step("wait_for", "go", value="int")] * 2)
    for number in (1, 2):
        wait_until(lambda number=number: len(mesh.fetch_calls(execution_id)) == number)
        mesh.wait_until_parked(execution_id)
        mesh.client.signal(execution_id, "go", number)
    assert wait_for_results(mesh, execution_id) == [1, 2]


def test_a_signal_wait_expires_while_parked_and_a_retry_waits_again(mesh):
    execution_id = start_steps_flow(mesh, build_step("wait_for", "go", value="int", timeout="1d"))
    mesh.wait_until_parked(execution_id)
    expire_call(mesh, mesh.fetch_calls(execution_id)[0].id)
    assert wait_for_failure(mesh, execution_id).category == "expired"
    mesh.client.retry(execution_id)
    mesh.client.signal(execution_id, "go", 1)
    assert wait_for_results(mesh, execution_id) == [1]


def test_a_signal_of_the_wrong_type_is_rejected_or_fails_the_wait_if_it_was_buffered(mesh):
    execution_id = start_steps_flow(
        mesh, *[build_step("wait_for", name, value="int", catch=True) for name in ("go", "later")]
    )
    wait_for_matching_call(mesh, execution_id, waits_for="signal")
    with expect_api_error(422, "whole number"):
        mesh.client.signal(execution_id, "go", "soon")
    mesh.client.signal(execution_id, "later", "soon")
    mesh.client.signal(execution_id, "go", 1)
    first, second = wait_for_results(mesh, execution_id)
    assert (first, second["category"]) == (1, "invalid_output")

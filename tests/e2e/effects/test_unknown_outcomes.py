"""An effect with an unknown outcome is neither repeated unsafely nor reported as failed without evidence."""

import pytest

from tests.support.effects.helpers import (
    build_step,
    count_requests_and_effects,
    expect_api_error,
    run_effects_cluster,
    start_steps_flow,
    wait_for_failure,
    wait_for_matching_call,
    wait_for_results,
)
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until

EFFECT_NAMES = ("pay", "pay-again", "pay-lookup")
TIMEOUT_SECONDS = 2


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with run_effects_cluster(new_cluster, *EFFECT_NAMES, "pay-plain") as cluster:
        yield cluster


def wait_for_in_doubt_call(mesh, execution_id):
    attention = mesh.wait_for_status(execution_id, "needs_attention").attention
    assert attention.reason == "in_doubt"
    return attention.calls[0]


def start_each_effect(mesh, tag, build_first_response, **options):
    for effect_name in EFFECT_NAMES:
        mesh.target.enqueue_responses(f"{tag}/{effect_name}", build_first_response())
    return {
        effect_name: start_steps_flow(mesh, build_step(effect_name, f"{tag}/{effect_name}", **options))
        for effect_name in EFFECT_NAMES
    }


def assert_each_effect_applied_once(mesh, tag, execution_ids):
    for effect_name in ("pay-again", "pay-lookup"):
        assert (
            wait_for_results(mesh, execution_ids[effect_name])[0]["serial"]
            == mesh.target.applied[f"{tag}/{effect_name}"][0].serial
        )
    wait_for_in_doubt_call(mesh, execution_ids["pay"])
    assert [count_requests_and_effects(mesh, f"{tag}/{effect_name}") for effect_name in EFFECT_NAMES] == [
        (1, 1),
        (2, 1),
        (1, 1),
    ]
    assert len({request.key for request in mesh.target.list_handler_requests(f"{tag}/pay-again")}) == 1


def test_an_effect_is_applied_once_if_its_worker_dies_after_applying_it(mesh, tag):
    execution_ids = start_each_effect(mesh, tag, lambda: build_scripted_response("die", execute_first=True))
    wait_until(lambda: not any(mesh.get_replica(effect_name).pid for effect_name in EFFECT_NAMES))
    mesh.start_stopped_replicas()
    assert_each_effect_applied_once(mesh, tag, execution_ids)


def test_an_effect_is_applied_once_if_the_target_applies_it_and_returns_500(mesh, tag):
    execution_ids = start_each_effect(
        mesh, tag, lambda: build_scripted_response("fail", execute_first=True, message="500")
    )
    assert_each_effect_applied_once(mesh, tag, execution_ids)


def test_an_effect_is_applied_once_if_the_target_applies_it_and_times_out(mesh, tag):
    execution_ids = start_each_effect(
        mesh, tag, lambda: build_scripted_response("sleep", execute_first=True, seconds=600), timeout=TIMEOUT_SECONDS
    )
    assert_each_effect_applied_once(mesh, tag, execution_ids)


def test_an_effect_is_applied_once_if_the_target_applies_it_and_returns_the_wrong_type(mesh, tag):
    execution_ids = start_each_effect(
        mesh, tag, lambda: build_scripted_response("return", execute_first=True, result="OK")
    )
    assert_each_effect_applied_once(mesh, tag, execution_ids)


def test_an_empty_lookup_result_within_settles_within_causes_no_retry(mesh, tag):
    mesh.target.enqueue_responses(tag, in_flight := Gate())
    execution_id = start_steps_flow(mesh, build_step("pay-lookup", tag, timeout=TIMEOUT_SECONDS, settles_within=600))
    wait_until(lambda: len(mesh.target.list_lookup_requests(tag)) >= 2)
    in_flight.open()
    assert wait_for_results(mesh, execution_id)[0]["serial"] == in_flight.blocked_request.serial
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_an_empty_lookup_result_after_settles_within_allows_a_retry(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    execution_id = start_steps_flow(mesh, build_step("pay-lookup", tag, timeout=TIMEOUT_SECONDS))
    wait_for_results(mesh, execution_id)
    assert count_requests_and_effects(mesh, tag) == (2, 1)
    assert mesh.fetch_calls(execution_id)[0].history[0].cleared_by == "a lookup"


def test_an_idempotent_effect_with_one_unknown_attempt_never_fails(mesh, tag):
    timed_out = build_scripted_response("sleep", execute_first=True, seconds=600)
    scripts = {
        "rejected": [timed_out, build_scripted_response("not_applied", retry=False)],
        "rejected-on-every-retry": [
            timed_out,
            build_scripted_response("not_applied"),
            build_scripted_response("not_applied"),
        ],
        "attempts-exhausted": [timed_out, build_scripted_response("fail"), build_scripted_response("fail")],
    }
    for name, script in scripts.items():
        mesh.target.enqueue_responses(tag + name, *script)
    execution_ids = {
        name: start_steps_flow(mesh, build_step("pay-again", tag + name, timeout=TIMEOUT_SECONDS)) for name in scripts
    }
    for name, script in scripts.items():
        wait_for_in_doubt_call(mesh, execution_ids[name])
        assert count_requests_and_effects(mesh, tag + name) == (len(script), 1)


def test_an_effect_is_not_retried_after_its_idempotency_window(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail", execute_first=True))
    wait_for_in_doubt_call(mesh, start_steps_flow(mesh, build_step("pay-again", tag, idempotent=0.5, backoff=1)))
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_an_effect_is_not_retried_if_only_the_graph_declares_it_idempotent(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail", execute_first=True))
    wait_for_in_doubt_call(mesh, start_steps_flow(mesh, build_step("pay", tag, idempotent=True)))
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_an_unapplied_effect_is_retried_until_its_handler_disables_retry(mesh, tag):
    mesh.target.enqueue_responses(
        tag,
        build_scripted_response("not_applied"),
        build_scripted_response("not_applied", retry=False, message="No such account."),
    )
    error = wait_for_failure(mesh, start_steps_flow(mesh, build_step("pay", tag)))
    assert (error.category, error.attempts, count_requests_and_effects(mesh, tag)) == ("not_applied", 2, (2, 0))
    assert "No such account." in error.message


def test_an_operator_resolves_an_effect_as_applied_with_an_output_of_its_type(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail", execute_first=True))
    call_id = wait_for_in_doubt_call(mesh, execution_id := start_steps_flow(mesh, build_step("pay", tag)))
    with expect_api_error(422, "serial"):
        mesh.client.resolve(call_id, "applied", output={"tag": tag, "serial": "first"})
    with expect_api_error(422, "object"):
        mesh.client.resolve(call_id, "applied")
    with expect_api_error(422, "has no output"):
        mesh.client.resolve(call_id, "not_applied", output={"tag": tag, "serial": 0})
    with expect_api_error(403, "operator"):
        mesh.get_client_for("ana").resolve(call_id, "not_applied")
    with expect_api_error(409, "Check the target again"):
        mesh.client.resolve(call_id, "not_applied", attempts=0)
    with expect_api_error(409, "hasn't failed"):
        mesh.client.retry(execution_id)
    assert (
        mesh.get_client_for("olga").resolve(call_id, "applied", output={"tag": tag, "serial": 0}).settled_by == "olga"
    )
    assert wait_for_results(mesh, execution_id)[0]["serial"] == 0
    with expect_api_error(409, "completed"):
        mesh.client.resolve(call_id, "not_applied")
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_an_effect_resolved_as_not_applied_is_retried_if_attempts_remain(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    mesh.target.enqueue_responses(f"{tag}/last", build_scripted_response("fail"))
    retryable_id, exhausted_id = (
        start_steps_flow(mesh, build_step("pay", tag)),
        start_steps_flow(mesh, build_step("pay", f"{tag}/last", attempts=1)),
    )
    for execution_id in (retryable_id, exhausted_id):
        mesh.client.resolve(wait_for_in_doubt_call(mesh, execution_id), "not_applied")
    wait_for_results(mesh, retryable_id)
    assert wait_for_failure(mesh, exhausted_id).category == "not_applied"
    assert (count_requests_and_effects(mesh, tag), count_requests_and_effects(mesh, f"{tag}/last")) == ((2, 1), (1, 0))


def test_a_late_success_settles_an_effect_in_doubt(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    call_id = wait_for_in_doubt_call(
        mesh, execution_id := start_steps_flow(mesh, build_step("pay-plain", tag, timeout=TIMEOUT_SECONDS))
    )
    gate.open()
    assert wait_for_results(mesh, execution_id)[0]["serial"] == gate.blocked_request.serial
    assert (mesh.client.call(call_id).alert, count_requests_and_effects(mesh, tag)) == (None, (1, 1))


def test_a_success_that_coincides_with_the_timeout_settles_the_effect(mesh, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("hold_gil", execute_first=True, seconds=TIMEOUT_SECONDS))
    execution_id = start_steps_flow(mesh, build_step("pay-plain", tag, timeout=TIMEOUT_SECONDS))
    wait_until(lambda: mesh.client.execution(execution_id).status == "completed")
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_a_chunked_late_success_that_contradicts_a_resolution_raises_an_alert(mesh, tag):
    large_result = {"tag": tag, "serial": 0, "value": "x" * 30 * 2**20}
    mesh.target.enqueue_responses(tag, gate := Gate(build_scripted_response("return", result=large_result)))
    call_id = wait_for_in_doubt_call(
        mesh, execution_id := start_steps_flow(mesh, build_step("pay-plain", tag, timeout=TIMEOUT_SECONDS, attempts=1))
    )
    mesh.client.resolve(call_id, "not_applied")
    wait_for_failure(mesh, execution_id)
    gate.open()
    assert wait_until(lambda: mesh.client.execution(execution_id).attention).reason == "alert"


def test_a_late_success_that_contradicts_a_resolution_raises_an_alert_until_acknowledged(mesh, tag):
    def list_ids_needing_attention():
        return [item.execution_id for item in mesh.client.executions(status="needs_attention").items]

    mesh.target.enqueue_responses(tag, gate := Gate())
    call_id = wait_for_in_doubt_call(
        mesh, execution_id := start_steps_flow(mesh, build_step("pay-plain", tag, timeout=TIMEOUT_SECONDS, attempts=1))
    )
    mesh.get_client_for("olga").resolve(call_id, "not_applied")
    wait_for_failure(mesh, execution_id)
    gate.open()
    attention = wait_until(lambda: mesh.client.execution(execution_id).attention)
    assert (attention.reason, "olga" in attention.message, execution_id in list_ids_needing_attention()) == (
        "alert",
        True,
        True,
    )

    assert mesh.client.resolve(call_id, "applied").alert is None
    assert (mesh.client.execution(execution_id).attention, execution_id in list_ids_needing_attention()) == (
        None,
        False,
    )
    assert "call.alert" in mesh.fetch_event_types(execution_id)
    mesh.client.retry(execution_id)
    assert wait_for_results(mesh, execution_id)[0]["serial"] == gate.blocked_request.serial
    assert count_requests_and_effects(mesh, tag) == (1, 1)


def test_the_outcome_of_a_running_effect_is_recorded_after_its_execution_is_cancelled(mesh, tag):
    gates_by_final_state = {
        "completed": Gate(),
        "in_doubt": Gate(build_scripted_response("fail", execute_first=True)),
        "cancelled": Gate(build_scripted_response("not_applied")),
    }
    for state, gate in gates_by_final_state.items():
        mesh.target.enqueue_responses(tag + state, gate)
        execution_id = start_steps_flow(mesh, build_step("pay", tag + state), build_step("pay", f"{tag}/next"))
        gate.wait_until_reached()
        assert mesh.client.cancel(execution_id).status == "cancelled"
        assert mesh.fetch_calls(execution_id)[0].state == "running"
        gate.open()
        wait_for_matching_call(mesh, execution_id, state=state)
        cancelled = mesh.client.execution(execution_id)
        assert (cancelled.status, cancelled.attention is not None) == ("cancelled", state == "in_doubt")
        assert count_requests_and_effects(mesh, tag + state) == (1, state != "cancelled")
    assert count_requests_and_effects(mesh, f"{tag}/next") == (0, 0)

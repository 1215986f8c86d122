"""Cases in which a LangGraph node that runs again could repeat an effect or receive a wrong result."""

import time

import pytest

from recibo import ApiError, Selection
from tests.support.crash_scenarios import (
    answer_open_question,
    count_applied_effects,
    count_handler_requests,
    crash_scenario,
    install_gate,
    start_and_interrupt,
    wait_for_attention,
    wait_for_failure,
)
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until

FLOWS = "replay_hazards.py"


def enqueue_results(mesh, tag, *results):
    mesh.target.enqueue_responses(tag, *(build_scripted_response("return", result=result) for result in results))


def wake_after_park(mesh, execution_id):
    mesh.wait_until_parked(execution_id)
    mesh.client.signal(execution_id, "go")


@pytest.mark.parametrize("location", ["inside-subgraph", "after-subgraph", "after-task", "of-subgraph-in-task"])
@crash_scenario
def test_a_retry_policy_around_a_subgraph_or_a_task_pays_once(mesh, tag, location):
    mesh.target.enqueue_responses(f"{tag}/flaky", build_scripted_response("fail"), build_scripted_response("fail"))
    assert mesh.wait_for_output(mesh.start_flow(f"retry-{location}", tag=tag))["log"] == ["a"]
    assert (count_applied_effects(mesh, tag), count_handler_requests(mesh, tag, "flaky")) == ({"a": 1}, 3)


@pytest.mark.parametrize("work_kind", ["call", "task", "invocation", "subgraph", "subgraph-in-task"])
@crash_scenario
def test_work_orphaned_by_a_failed_attempt_does_not_repeat_the_retrys_payment(mesh, tag, work_kind):
    blocked_gate, end_gate = install_gate(mesh, f"{tag}/blocked"), install_gate(mesh, f"{tag}/end")
    mesh.target.enqueue_responses(f"{tag}/flaky", failure_gate := Gate(build_scripted_response("fail")))
    execution_id = mesh.start_flow(f"orphaned-{work_kind}", tag=tag)
    blocked_gate.wait_until_reached()
    failure_gate.open()
    end_gate.wait_until_reached()
    blocked_gate.open()
    time.sleep(0.5)  # No observable condition shows that a second payment will not be sent.
    end_gate.open()
    mesh.wait_for_output(execution_id)
    assert count_applied_effects(mesh, tag) == {"a": 1}


@crash_scenario
def test_a_tool_that_is_retried_before_and_after_a_kill_pays_once(mesh, tag):
    mesh.target.enqueue_responses(
        f"{tag}/post",
        build_scripted_response("fail"),
        second_run_gate := Gate(),
        build_scripted_response("fail"),
        build_scripted_response("fail"),
    )
    execution_id = mesh.start_flow("retried-tool", tag=tag)
    assert second_run_gate.wait_until_reached()
    yield
    second_run_gate.open()
    assert mesh.wait_for_output(execution_id)["log"] == ["a"]
    assert (count_applied_effects(mesh, tag), count_handler_requests(mesh, tag, "post")) == ({"a": 1}, 5)


@pytest.mark.parametrize(("option", "expected_count"), [("reuse", 1), ("release", 2)])
@crash_scenario
def test_a_loop_that_repeats_an_effect_stops_and_the_choice_survives_a_kill(mesh, tag, option, expected_count):
    end_gate = install_gate(mesh, f"{tag}/end")
    execution_id = yield from start_and_interrupt(mesh, "kill", "loop-around-subgraph", tag, conversation=tag)
    assert wait_for_attention(mesh, execution_id).reason == "repeated"
    with pytest.raises(ApiError, match="`reuse` or `release`"):
        mesh.client.retry(execution_id)
    (bulk_result,) = mesh.client.retry_many(Selection(status="needs_attention", conversation_id=tag))
    assert "`reuse` or `release`" in bulk_result.refused
    assert count_applied_effects(mesh, tag) == {"a": 1}
    mesh.client.retry(execution_id, **{option: True})
    assert end_gate.wait_until_reached()
    yield
    end_gate.open()
    mesh.wait_for_output(execution_id)
    assert count_applied_effects(mesh, tag) == {"a": expected_count}


@pytest.mark.parametrize("work_kind", ["subgraphs", "tasks"])
@crash_scenario
def test_work_started_in_another_order_keeps_its_own_results(mesh, tag, work_kind):
    enqueue_results(mesh, f"{tag}/order", "ab", "ba")
    execution_id = mesh.start_flow(f"reordered-{work_kind}", tag=tag)
    wake_after_park(mesh, execution_id)
    assert mesh.wait_for_output(execution_id)["log"] == ["a", "b"]
    assert count_applied_effects(mesh, tag) == {"a": 1, "b": 1}


@pytest.mark.parametrize("variant", ["separate-thread", "until-exit", "no-checkpointer"])
@crash_scenario
def test_a_call_from_a_subgraph_without_checkpoints_is_rejected(mesh, tag, variant):
    assert (
        "a crash would repeat the call"
        in wait_for_failure(mesh, mesh.start_flow(f"unsaved-{variant}", tag=tag)).message
    )
    assert not count_applied_effects(mesh, tag)


@crash_scenario
def test_a_subgraph_without_checkpoints_runs_if_it_makes_no_calls(mesh, tag):
    assert mesh.wait_for_output(mesh.start_flow("unsaved-without-calls", tag=tag))["log"] == ["a", "a"]


@pytest.mark.parametrize("mode", ["park", "kill"])
@crash_scenario
def test_a_stateful_subgraph_runs_again_in_each_execution(mesh, tag, mode):
    mesh.client.start("stateful-subgraph", {"tag": f"{tag}1"}, conversation_id=tag)
    second = yield from start_and_interrupt(mesh, mode, "stateful-subgraph", f"{tag}2", conversation=tag)
    assert mesh.wait_for_output(second)["value"] == ["1", "a", "2", "a"]
    assert count_applied_effects(mesh, f"{tag}1") == count_applied_effects(mesh, f"{tag}2") == {"a": 1}


@crash_scenario
def test_a_node_that_suppresses_its_cancellation_does_not_advance_the_graph(mesh, tag):
    execution_id = mesh.start_flow("suppresses-cancellation", tag=tag)
    wake_after_park(mesh, execution_id)
    assert mesh.wait_for_output(execution_id)["log"] == ["resumed", "a", "b"]
    assert (count_applied_effects(mesh, tag), count_handler_requests(mesh, tag, "after")) == ({"a": 1, "b": 1}, 1)


@crash_scenario
def test_a_park_keeps_the_writes_of_finished_siblings(mesh, tag):
    mesh.wait_for_output((yield from start_and_interrupt(mesh, "park", "finished-beside-waiting", tag)))
    assert count_handler_requests(mesh, tag, "finishes") == 1


@crash_scenario
def test_an_execution_parks_only_when_all_its_tasks_wait(mesh, tag):
    busy_gate = install_gate(mesh, f"{tag}/busy")
    execution_id = mesh.start_flow("busy-beside-waiting", tag=tag)
    busy_gate.wait_until_reached()
    mesh.wait_until_parked(mesh.start_flow("busy-beside-waiting", tag=f"{tag}-later"))
    assert "execution.parked" not in mesh.fetch_event_types(execution_id)
    busy_gate.open()
    answer_open_question(mesh, execution_id, "go?", "yes")
    mesh.wait_for_output(execution_id)
    assert count_handler_requests(mesh, tag, "busy") == 1


@crash_scenario
def test_a_cancelled_executions_join_and_deferred_node_never_run(mesh, tag):
    slow_gate = install_gate(mesh, f"{tag}/slow")
    first_execution = mesh.client.start("partial-join", {"tag": tag, "value": ["quick", "before"]}, conversation_id=tag)
    slow_gate.wait_until_reached()
    mesh.client.cancel(first_execution.execution_id)
    second = mesh.client.start("partial-join", {"tag": tag, "value": ["before"]}, conversation_id=tag)
    mesh.wait_for_output(second.execution_id)
    assert not count_applied_effects(mesh, tag)


@crash_scenario
def test_the_step_limit_counts_across_parks(mesh, tag):
    uninterrupted_error = wait_for_failure(mesh, mesh.start_flow("infinite-loop", tag=f"{tag}-straight"))
    enqueue_results(mesh, f"{tag}/pause", None, None, "park", "park")
    execution_id = mesh.start_flow("infinite-loop", tag=tag)
    wake_after_park(mesh, execution_id)
    assert wait_for_failure(mesh, execution_id).category == uninterrupted_error.category == "limit"
    assert count_handler_requests(mesh, tag, "step") == count_handler_requests(mesh, f"{tag}-straight", "step") + 1


@crash_scenario
def test_the_nondeterminism_check_names_a_semaphore_as_a_possible_cause(mesh, tag):
    enqueue_results(mesh, f"{tag}/order", "ab", "ba", "ab", "ab")
    execution_id = mesh.start_flow("semaphore", tag=tag)
    answer_open_question(mesh, execution_id, "a", "yes")
    assert "semaphore" in wait_for_attention(mesh, execution_id).message
    mesh.client.retry(execution_id)
    answer_open_question(mesh, execution_id, "b", "yes", parked=False)
    mesh.wait_for_output(execution_id)
    assert count_applied_effects(mesh, tag) == {"a": 1, "b": 1}


def run_until_diverged(mesh, tag, location, *values):
    enqueue_results(mesh, f"{tag}/value", "first", *values)
    execution_id = mesh.start_flow(f"nondeterministic-{location}", tag=tag)
    wake_after_park(mesh, execution_id)
    attention = wait_for_attention(mesh, execution_id)
    assert (attention.reason, count_applied_effects(mesh, tag)) == ("diverged", {"a": 1})
    return execution_id, attention.message


@pytest.mark.parametrize(
    "flow", ["nondeterministic-subgraph", "nondeterministic-nested-subgraph", "nondeterministic-task"]
)
@pytest.mark.parametrize("mode", ["park", "kill"])
@crash_scenario
def test_a_subgraph_or_a_task_whose_input_changes_replays_its_recorded_run(mesh, tag, flow, mode):
    enqueue_results(mesh, f"{tag}/value", "first", *["second"] * 3)
    execution_id = mesh.start_flow(flow, tag=tag)
    wait_until(lambda: len(mesh.fetch_calls(execution_id)) == 2)
    if mode == "kill":
        yield
    wake_after_park(mesh, execution_id)
    mesh.wait_for_output(execution_id)
    assert [request.value for request in mesh.target.applied[f"{tag}/a"]] == ["first"]


LOCATIONS = ["node", "unfinished-task"]


@pytest.mark.parametrize("location", LOCATIONS)
@crash_scenario
def test_a_changed_payment_is_blocked_until_a_retry_requests_the_recorded_one(mesh, tag, location):
    execution_id, message = run_until_diverged(mesh, tag, location, "second", "third", "first")
    assert all(word in message for word in ("first", "second", "record()"))
    mesh.client.retry(execution_id)
    assert "third" in wait_for_attention(mesh, execution_id).message
    mesh.client.retry(execution_id)
    mesh.wait_for_output(execution_id)
    assert count_applied_effects(mesh, tag) == {"a": 1}


@pytest.mark.parametrize("location", LOCATIONS)
@crash_scenario
def test_an_operator_may_release_the_blocked_payment(mesh, tag, location):
    execution_id, _ = run_until_diverged(mesh, tag, location, "second", "second")
    mesh.client.retry(execution_id, release=True)
    mesh.wait_for_output(execution_id)
    assert [request.value for request in mesh.target.applied[f"{tag}/a"]] == ["first", "second"]


@pytest.mark.parametrize("release", [False, True])
@pytest.mark.parametrize("location", ["node", "subgraph"])
@crash_scenario
def test_a_node_that_skips_its_recorded_payment_stops_and_runs_again_on_retry(mesh, tag, location, release):
    execution_id, message = run_until_diverged(mesh, tag, location, None, None if release else "first")
    assert "it finished" in message
    mesh.client.retry(execution_id, release=release)
    mesh.wait_for_output(execution_id)
    assert (count_applied_effects(mesh, tag), count_handler_requests(mesh, tag, "value")) == ({"a": 1}, 3)


@crash_scenario
def test_a_random_id_before_an_interrupt_pays_once(mesh, tag):
    execution_id = mesh.start_flow("random-before-interrupt", tag=tag)
    answer_open_question(mesh, execution_id, "go?", "yes", parked=False)
    assert (wait_for_attention(mesh, execution_id).reason, count_applied_effects(mesh, tag)) == ("diverged", {"a": 1})


@crash_scenario
def test_a_random_id_under_a_retry_policy_pays_once(mesh, tag):
    execution_id = mesh.start_flow("random-under-retry", tag=tag)
    assert (wait_for_attention(mesh, execution_id).reason, count_applied_effects(mesh, tag)) == ("diverged", {"a": 1})


@crash_scenario
def test_a_random_id_in_a_node_whose_writes_were_rejected_pays_once(mesh, tag):
    execution_id = mesh.start_flow("random-before-rejected-write", tag=tag)
    wait_for_failure(mesh, execution_id)
    mesh.client.retry(execution_id)
    assert (wait_for_attention(mesh, execution_id).reason, count_applied_effects(mesh, tag)) == ("diverged", {"a": 1})


@pytest.mark.parametrize("flow", ["random-subgraph-question", "random-sync-subgraph-question"])
@crash_scenario
def test_a_subgraph_with_a_random_input_asks_its_question_once(mesh, tag, flow):
    execution_id = mesh.start_flow(flow, tag=tag)
    answer_open_question(mesh, execution_id, "go?", "yes")
    mesh.wait_for_output(execution_id)
    assert len(mesh.fetch_calls(execution_id)) == 1


@crash_scenario
def test_a_node_that_asks_a_new_question_on_each_replay_needs_attention(mesh, tag):
    execution_id = mesh.start_flow("random-question", tag=tag)
    answer_open_question(mesh, execution_id, mesh.wait_for_questions(execution_id)[0].payload, "yes")
    assert wait_for_attention(mesh, execution_id).reason == "diverged"
    assert len(mesh.fetch_calls(execution_id)) == 2


@crash_scenario
def test_a_retry_does_not_resend_an_effect_whose_failure_an_error_handler_received(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/a", build_scripted_response("not_applied", retry=False))
    execution_id = mesh.start_flow("handled-and-raised", tag=tag)
    wait_for_failure(mesh, execution_id)
    mesh.client.retry(execution_id)
    wait_for_failure(mesh, execution_id)
    assert "call.reopened" not in mesh.fetch_event_types(execution_id)
    assert count_applied_effects(mesh, tag) == {"instead": 1}


@pytest.mark.parametrize("mode", ["park", "kill"])
@pytest.mark.parametrize("flow", ["first-completed", "as-completed"])
@crash_scenario
def test_a_replayed_race_has_the_same_winning_call(mesh, tag, flow, mode):
    def respond_and_open_gates(request):
        for gate in loser_gates:
            gate.open()
        return {"do": "return", "result": request.execute_action()}

    loser_gates = [install_gate(mesh, f"{tag}/{label}") for label in "ac"]
    mesh.target.enqueue_responses(f"{tag}/b-won", respond_and_open_gates)
    mesh.wait_for_output((yield from start_and_interrupt(mesh, mode, flow, tag)))
    assert count_applied_effects(mesh, tag) == {"b-won": 1}
    assert [count_handler_requests(mesh, tag, label) for label in "abc"] == [1, 1, 1]


@pytest.mark.parametrize("mode", ["park", "kill"])
@crash_scenario
def test_parallel_coroutines_that_record_under_one_name_keep_their_own_values(mesh, tag, mode):
    execution_id = yield from start_and_interrupt(mesh, mode, "concurrent-records", tag)
    assert mesh.wait_for_output(execution_id)["log"] == ["a", "b"]
    assert [count_handler_requests(mesh, tag, label) for label in "ab"] == [1, 1]


@crash_scenario
def test_a_signal_that_lost_to_a_timer_loses_again_on_replay(mesh, tag):
    execution_id = mesh.start_flow("timer-against-signal", tag=tag)
    wait_until(lambda: count_applied_effects(mesh, tag))
    mesh.wait_until_parked(execution_id)
    mesh.client.signal(execution_id, "late")
    assert (mesh.wait_for_output(execution_id), count_applied_effects(mesh, tag)) == (None, {"timer": 1})


@crash_scenario
def test_a_subgraphs_configuration_is_not_stored_in_its_checkpoints(mesh, tag):
    mesh.wait_for_output(mesh.start_flow("configured-with-secrets", tag=tag))
    assert not mesh.execute_sql("select from recibo.expanded_checkpoints where strpos(metadata::text, 'hunter2') > 0")


@pytest.mark.parametrize(
    ("flow", "expected_message"),
    [
        ("call-from-a-thread", "async def"),
        ("call-inside-record", "record"),
        ("forgotten-await", "sleep (flows.py, line"),
        ("unawaited-answer", "was never awaited"),
        ("unawaited-in-state", "was never awaited"),
        ("node-exception", "KeyError: 'missing' (flows.py, line"),
        ("static-interrupt", "ainvoke"),
        ("concurrent-stateful-subgraph", "checkpointer=True"),
    ],
)
@crash_scenario
def test_unsafe_usage_fails_with_an_actionable_message(mesh, tag, flow, expected_message):
    assert expected_message in wait_for_failure(mesh, mesh.start_flow(flow, tag=tag)).message
    assert not count_applied_effects(mesh, tag)

"""Ordinary LangGraph graphs give the same result without interruption, across a park and across a SIGKILL."""

from collections import Counter

import pytest

from recibo import ApiError
from tests.support.crash_scenarios import (
    INTERRUPTION_MODES,
    answer_open_question,
    count_applied_effects,
    count_handler_requests,
    crash_scenario,
    install_gate,
    start_and_interrupt,
    wait_for_failure,
)
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until

FLOWS = "graphs.py"
WORKERS = ("work", "pay", "pay-approved")

EXPECTED_LOGS = {
    "sends": "a a b c z",
    "subgraph-as-node": "a b c z",
    "subgraph-in-node": "a b c z",
    "subgraph-with-async-durability": "a b c z",
    "nested-subgraphs": "m a b c z",
    "same-subgraph-twice": "a a",
    "sync-nodes": "a A",
    "loop": "a a a",
    "commands": "a b z",
    "calls-in-edges": "a z",
    "retried": "a a",
    "error-handler": "a undo",
    "finished-error-handler": "a undo",
    "pydantic-state": "a",
    "dataclass-state": "a",
    "messages": "a b",
    "delta-channel": "a b c d e f",
    "functional": "a B c c",
    "task-that-outlasts-its-node": "a",
    "recorded": "a",
}


@pytest.mark.parametrize("mode", INTERRUPTION_MODES)
@pytest.mark.parametrize("shape", EXPECTED_LOGS)
@crash_scenario
def test_a_graph_applies_each_effect_once(mesh, tag, shape, mode):
    execution_id = yield from start_and_interrupt(mesh, mode, shape, tag)
    assert mesh.wait_for_output(execution_id)["log"] == EXPECTED_LOGS[shape].split()
    assert count_applied_effects(mesh, tag) == Counter(EXPECTED_LOGS[shape].split())
    assert count_handler_requests(mesh, tag, "pause") == (1 if mode == "straight" else 2)
    assert count_handler_requests(mesh, tag, "produce") == (shape == "recorded")


@pytest.mark.parametrize("mode", INTERRUPTION_MODES)
@crash_scenario
def test_exception_handlers_around_a_call_do_not_observe_a_park(mesh, tag, mode):
    execution_id = yield from start_and_interrupt(mesh, mode, "catches-everything", tag)
    expected = ["a", "b", "a", "b", "c", "finally", "z"]
    assert mesh.wait_for_output(execution_id)["log"] == expected
    assert count_applied_effects(mesh, tag) == Counter(expected)
    assert count_handler_requests(mesh, tag, "caught") == 0


@pytest.mark.parametrize("mode", INTERRUPTION_MODES)
@crash_scenario
def test_an_error_handler_receives_the_failed_call(mesh, tag, mode):
    mesh.target.enqueue_responses(f"{tag}/a", build_scripted_response("not_applied", retry=False, message="no funds"))
    execution_id = yield from start_and_interrupt(mesh, mode, "failed-call-handled", tag)
    assert mesh.wait_for_output(execution_id)["log"] == [True, "not_applied", "no funds"]


@pytest.mark.parametrize("parked", [False, True])
@pytest.mark.parametrize("location", ["node", "sync-node", "subgraph", "sync-subgraph", "task"])
@crash_scenario
def test_each_interrupt_of_a_node_gets_its_own_answer(mesh, tag, location, parked):
    execution_id = mesh.start_flow(f"interrupts-in-{location}", tag=tag)
    answer_open_question(mesh, execution_id, "first", {"n": 1}, parked)
    answer_open_question(mesh, execution_id, "second", None, parked)
    assert mesh.wait_for_output(execution_id)["log"][-2:] == [{"n": 1}, None]
    assert count_applied_effects(mesh, tag) == {"a": 1, "b": 1}


@crash_scenario
def test_interrupts_are_answered_while_a_parallel_branch_waits_and_across_a_kill(mesh, tag):
    work_gate = install_gate(mesh, f"{tag}/work")
    execution_id = mesh.start_flow("interrupt-beside-work", tag=tag)
    answer_open_question(mesh, execution_id, "first", 1, parked=False)
    mesh.wait_for_questions(execution_id)
    yield
    answer_open_question(mesh, execution_id, "second", 2, parked=False)
    work_gate.open()
    assert mesh.wait_for_output(execution_id) == {"tag": tag, "value": "work", "log": [1, 2]}


@pytest.mark.parametrize("flow", ["steps-in-subgraph", "steps-in-sync-subgraph"])
@crash_scenario
def test_questions_in_a_subgraphs_finished_steps_pass_the_nondeterminism_check(mesh, tag, flow):
    execution_id = mesh.start_flow(flow, tag=tag)
    for step in range(4):
        answer_open_question(mesh, execution_id, step, -step)
    assert mesh.wait_for_output(execution_id)["log"] == [0, -1, -2, -3]


@crash_scenario
def test_an_interrupt_in_a_subgraph_without_a_checkpointer_fails_the_execution(mesh, tag):
    execution_id = mesh.start_flow("unsaved-sync-subgraph", tag=tag)
    assert "checkpointer=False" in wait_for_failure(mesh, execution_id).message


@pytest.mark.parametrize("parked", [False, True])
@pytest.mark.parametrize("flow", ["typed-ask", "typed-interrupt", "typed-interrupt-in-sync-subgraph"])
@crash_scenario
def test_an_answer_that_a_validator_rejects_repeats_the_question(mesh, tag, flow, parked):
    execution_id = mesh.start_flow(flow, tag=tag)
    answer_open_question(mesh, execution_id, "first", "yes", parked=False)
    with pytest.raises(ApiError, match="number"):
        answer_open_question(mesh, execution_id, "number?", {"number": "many"}, parked=False)
    answer_open_question(mesh, execution_id, "number?", {"number": 3}, parked)
    repeated_payload = mesh.wait_for_questions(execution_id)[0].payload
    assert repeated_payload["question"] == "number?"
    assert "it must be even" in repeated_payload["last_answer_refused"]
    answer_open_question(mesh, execution_id, repeated_payload, {"number": 4}, parked)
    answer_open_question(mesh, execution_id, "last", "no", parked)
    assert mesh.wait_for_output(execution_id)["log"] == ["yes", 4, "no"]


@crash_scenario
def test_an_execution_does_not_park_while_record_computes_a_value(mesh, tag):
    slow_gate = install_gate(mesh, f"{tag}/slow")
    execution_id = mesh.start_flow("record-beside-question", tag=tag)
    slow_gate.wait_until_reached()
    mesh.wait_until_parked(mesh.start_flow("typed-ask", tag=f"{tag}-later"))
    slow_gate.open()
    answer_open_question(mesh, execution_id, "go?", "yes")
    assert mesh.wait_for_output(execution_id)["log"][1] == "yes"
    assert count_handler_requests(mesh, tag, "slow") == 1


@crash_scenario
def test_two_rejections_and_an_approval_apply_each_effect_once(mesh, tag):
    execution_id = mesh.start_flow("approvals-in-a-loop", tag=tag)
    for approved in (False, False, True):
        answer_open_question(mesh, execution_id, {"tag": f"{tag}/payment", "value": None}, {"approved": approved})
    assert mesh.wait_for_output(execution_id)["value"] == 2
    assert count_applied_effects(mesh, tag) == {"notice": 3, "payment": 1}


@crash_scenario
def test_a_loop_of_interrupts_applies_each_effect_once(mesh, tag):
    execution_id = mesh.start_flow("interrupts-in-a-loop", tag=tag)
    for approved in (False, False, True):
        answer_open_question(mesh, execution_id, "ok?", approved)
    mesh.wait_for_output(execution_id)
    assert count_applied_effects(mesh, tag) == {"notice": 3}


@crash_scenario
def test_parallel_approvals_answered_in_reverse_reach_their_own_branches(mesh, tag):
    execution_id = mesh.start_flow("parallel-approvals", tag=tag)
    questions = {question.payload["tag"][-1]: question.id for question in mesh.wait_for_questions(execution_id, 3)}
    for label in "cba":
        mesh.wait_until_parked(execution_id)
        mesh.get_client_for("ana").answer(questions[label], {"approved": label == "b", "comment": f"not {label}"})
    assert mesh.wait_for_output(execution_id)["log"] == ["Rejected by ana: not a", "b", "Rejected by ana: not c"]
    assert count_applied_effects(mesh, tag) == {"b": 1}


def start_turn(mesh, flow, tag, number):
    return mesh.client.start(flow, {"tag": f"{tag}{number}"}, conversation_id=tag).execution_id


CONVERSATION_FLOWS = ["turns", "delta-turns", "functional-turns"]


@pytest.mark.parametrize("mode", INTERRUPTION_MODES)
@pytest.mark.parametrize("flow", CONVERSATION_FLOWS)
@crash_scenario
def test_a_conversations_executions_run_in_order_each_once(mesh, tag, flow, mode):
    start_turn(mesh, flow, tag, 1)
    second_id = yield from start_and_interrupt(mesh, mode, flow, f"{tag}2", conversation=tag)
    third_id = start_turn(mesh, flow, tag, 3)
    assert mesh.wait_for_output(third_id)["log"] == [
        f"{action} {number}" for number in "123" for action in ("open", "work")
    ]
    assert mesh.wait_for_output(second_id)["log"] == ["open 1", "work 1", "open 2", "work 2"]
    assert [count_handler_requests(mesh, f"{tag}{number}", "work") for number in "123"] == [1, 1, 1]


@pytest.mark.parametrize("flow", CONVERSATION_FLOWS)
@crash_scenario
def test_failed_and_cancelled_executions_leave_no_state_in_their_conversation(mesh, tag, flow):
    mesh.target.enqueue_responses(f"{tag}2/work", build_scripted_response("give_up"))
    work_gate = install_gate(mesh, f"{tag}3/work")
    _, failed_id, cancelled_id = (start_turn(mesh, flow, tag, number) for number in (1, 2, 3))
    work_gate.wait_until_reached()
    mesh.client.cancel(cancelled_id)
    last_id = yield from start_and_interrupt(mesh, "park", flow, f"{tag}4", conversation=tag)
    assert mesh.wait_for_output(last_id)["log"] == ["open 1", "work 1", "open 4", "work 4"]
    assert wait_for_failure(mesh, failed_id).category == "handler_error"


@crash_scenario
def test_a_retry_reopens_failed_calls_and_repeats_no_effect(mesh, tag):
    mesh.target.enqueue_responses(f"{tag}/work", build_scripted_response("give_up"))
    execution_id = mesh.start_flow("question-beside-work", tag=tag)
    wait_for_failure(mesh, execution_id)
    wait_until(lambda: not mesh.client.questions(execution_id=execution_id).items)
    mesh.client.retry(execution_id)
    answer_open_question(mesh, execution_id, "go?", "yes")
    assert mesh.wait_for_output(execution_id)["log"] == ["yes", "work"]
    assert (count_applied_effects(mesh, tag), count_handler_requests(mesh, tag, "work")) == ({"a": 1}, 2)

"""Subagents and run limits across a park and a SIGKILL of the orchestrator."""

import pytest

from tests.support.crash_scenarios import count_applied_effects, count_handler_requests, crash_scenario
from tests.support.waiting import wait_until

FLOWS = "deep_agents.py"
WORKERS = ("pay", "pay-approved")


def start_chat(mesh, flow, tag):
    return mesh.start_flow(flow, messages=[{"role": "user", "content": tag}])


@pytest.mark.parametrize("mode", ["park", "kill"])
@crash_scenario
def test_parallel_subagents_finish_after_their_approvals_and_pay_once(mesh, tag, mode):
    execution_id = start_chat(mesh, "deep-agent", tag)

    questions = {question.kind: question for question in mesh.wait_for_questions(execution_id, 2)}
    if mode == "kill":
        yield
    else:
        mesh.wait_until_parked(execution_id)
    mesh.get_client_for("ana").approve(questions["approval"].id)
    wait_until(lambda: count_handler_requests(mesh, tag, "approving/model") == 2)
    mesh.client.answer(questions["question"].id, {"decisions": [{"type": "approve"}]})

    final_text = mesh.wait_for_output(execution_id)["messages"][-1]["content"]
    assert final_text.index(f"{tag}/approving") < final_text.index(f"{tag}/interrupting")
    assert count_applied_effects(mesh, tag) == {"approving": 1, "interrupting": 1}
    assert [
        count_handler_requests(mesh, tag, label) for label in ("model", "approving/model", "interrupting/model")
    ] == [2, 2, 2]
    assert sorted(call.kind for call in mesh.fetch_calls(execution_id)) == ["effect", "effect", "question"]


@crash_scenario
def test_a_run_limit_is_enforced_across_a_sigkill_and_a_park(mesh, tag):
    execution_id = start_chat(mesh, "limited-agent", tag)
    (first_question,) = mesh.wait_for_questions(execution_id)
    yield
    mesh.get_client_for("ana").approve(first_question.id)
    wait_until(lambda: count_applied_effects(mesh, tag))
    (second_question,) = mesh.wait_for_questions(execution_id)
    mesh.wait_until_parked(execution_id)
    mesh.get_client_for("ana").approve(second_question.id)

    assert "run limit (2/2)" in mesh.wait_for_output(execution_id)["messages"][-1]["content"]
    assert count_applied_effects(mesh, tag) == {"0": 1, "1": 1}

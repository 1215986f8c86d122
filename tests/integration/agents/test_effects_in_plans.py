"""An agent's effects when a plan calls the agent again or times out."""

import contextlib
import json

import pytest
import yaml

from recibo.testing import Mesh
from recibo_testing.fake_provider.server import Reply, ToolCall
from tests.support.agents.helpers import WORKSPACE, build_agent_entry, build_tool_call_script

REFUND = {"effect": "refund"}
ANSWERS = {
    "contribute": {"title": "T", "content": "C"},
    "review": {"concerns": ["Vague."]},
    "consolidate": {"is_sufficient": False},
    "write": {"summary": "S", "body": "B"},
    "route": {"next_agent": "clerk"},
    "critique": {"accepted": False},
    "vote": {"choice": "yes"},
}
LOOP = {"agentic_loop": {"goal": "G", "router": "peer", "participants": ["clerk"], "timeout": "1h"}}


def call_first_tool(request):
    """Reply as a model that calls the first available tool once in each task."""
    if request.tools and not request.tool_results:
        tool = request.tools[0]
        return Reply(tool_calls=[ToolCall(tool, {"amount": 5} if tool == "refund" else {"input": "Pay."})])
    task = request.messages[1]["content"]
    return json.dumps(ANSWERS.get(json.loads(task)["task"], "Done.")) if task.startswith("{") else "Done."


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def start_plan(tmp_path, provider, monkeypatch, refunds):
    monkeypatch.syspath_prepend(WORKSPACE)
    provider.script = call_first_tool

    def start_plan(flow, **agents):
        workspace = {"name": "desk", "flows": {"plan": flow}, "engines": {"main": provider.engine}}
        workspace["specialists"] = {"clerk": build_agent_entry(tools=[REFUND]), "peer": build_agent_entry()} | agents
        workspace["effects"] = {"refund": {"handler": "agent_code:refund"}}
        (tmp_path / "recibo.yaml").write_text(yaml.safe_dump(workspace))
        handlers = {"refund": lambda order, ctx: refunds.append(order.amount) or "Refunded."}
        mesh = stack.enter_context(Mesh(tmp_path / "recibo.yaml", provider=provider, handlers=handlers))
        return mesh, mesh.start("plan", {"input": "Help."})

    with contextlib.ExitStack() as stack:
        yield start_plan


def approve_all(mesh):
    while mesh.questions:
        mesh.approve(mesh.questions[0])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("plan", "expected_refund_count"),
    [
        ({"critique": {"topic": "T", "drafter": "clerk", "critic": "peer"}}, 1),
        ({"deliberation": {"topic": "T", "participants": ["clerk", "peer"], "max_rounds": 2}}, 1),
        ({"vote": {"topic": "T", "voters": ["clerk", "clerk"]}}, 0),
    ],
)
def test_revision_and_evaluation_turns_apply_no_effect(start_plan, refunds, plan, expected_refund_count, nested):
    nested_agents = {
        "clerk": build_agent_entry(tools=[{"capability": "teller"}]),
        "teller": build_agent_entry(tools=[REFUND]),
    }
    mesh, run = start_plan(plan, **nested_agents if nested else {})
    approve_all(mesh)
    assert (run.status, len(refunds)) == ("completed", expected_refund_count)


@pytest.mark.parametrize("approved", [False, True])
def test_loop_timeout_leaves_no_effect_pending(start_plan, refunds, provider, approved):
    def script(request):
        amount = 5 + len(request.tool_results)  # The same amount would reuse the first refund.
        return Reply(tool_calls=[ToolCall("refund", {"amount": amount})]) if request.tools else call_first_tool(request)

    provider.script = script
    mesh, run = start_plan({"workflow": {"steps": [LOOP, "peer"]}})
    mesh.advance("50m")
    mesh.approve()
    mesh.advance("20m")
    assert (run.status, len(mesh.questions)) == ("waiting", 1)
    request_count = len(provider.requests)
    provider.script = lambda request: "Over."
    if approved:
        mesh.approve()
    else:
        mesh.advance("41m")
    assert (run.status, mesh.questions, len(refunds)) == ("completed", [], 1 + approved)
    (last_request,) = provider.requests[request_count:]
    assert json.loads(last_request.messages[1]["content"])["reason"] == "timeout"


def test_agent_failure_lists_the_applied_effects(start_plan, provider):
    def script(request):
        if request.tools == ["refund"]:
            return build_tool_call_script(("refund", {"amount": 5}), ("refund", {"amount": 6}))(request)
        return build_tool_call_script(("teller", {"input": "Pay."}))(request)

    provider.script = script
    agents = {
        "clerk": build_agent_entry(tools=[{"capability": "teller"}]),
        "teller": build_agent_entry(tools=[REFUND], max_turns=2),
    }
    mesh, run = start_plan({"workflow": {"steps": ["clerk"]}}, **agents)
    mesh.approve()
    assert "It had already applied: refund. 'teller' still requested tools" in run.output["output"]


def test_agent_approval_is_requested_once_per_task(start_plan, refunds):
    policies = [{"calls": ["clerk"], "approval": {"roles": ["officer"]}}]
    mesh, run = start_plan({"workflow": {"steps": ["clerk"]}, "policies": policies})
    mesh.approve()
    assert [question.payload for question in mesh.questions] == [{"amount": 5}]
    mesh.approve()
    assert (run.status, refunds) == ("completed", [5])


def test_loop_timeout_limits_an_approval_that_escalates_later(start_plan):
    approval = {"roles": ["officer"], "escalate_after": "1d", "escalate_to": ["boss"]}
    _, run = start_plan({"workflow": {"steps": [LOOP]}, "policies": [{"calls": ["clerk"], "approval": approval}]})
    (question,) = run.questions
    assert (question.expires_at - question.opened_at).total_seconds() == pytest.approx(3600, abs=1)


def test_the_error_of_the_execution_has_the_applied_effects_of_its_agent(start_plan, provider):
    provider.script = build_tool_call_script(("refund", {"amount": 5}), ("refund", {"amount": 6}))
    mesh, run = start_plan({"workflow": {"steps": ["clerk"]}}, clerk=build_agent_entry(tools=[REFUND], max_turns=2))
    mesh.approve()
    assert run.error.applied_effects == (("refund", next(call.id for call in run.calls if call.name == "refund")),)

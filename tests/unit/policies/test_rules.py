"""Policies and interceptors. The kit replays a node after every call, so these results also hold after a crash."""

import re
import sys

import pytest
from langgraph.graph import START, StateGraph

from recibo import Applied, Approval, NonRetryable, Policy, UsageError, governed, perform
from recibo.policies import CallRules
from recibo_contracts.config.base import PolicyFields
from recibo_contracts.errors import SetupError
from recibo_testing.in_memory.store import InMemoryDatabase
from tests.support.policies import governed_flow
from tests.support.policies.fixtures import get_results, start_governed_flow, write_policy_workspace
from tests.support.testing_kit.stores import CustomStoreMesh


def test_interceptors_transform_input_and_output_once_in_priority_order(create_governed_mesh, recording_handlers):
    run = start_governed_flow(
        create_governed_mesh(interceptors=["Censor", "Stamp"]),
        ["together", [["shout", "a"], ["shout", "b"]]],
        ["pay", "x"],
    )
    recording_handlers.specialist_inputs.sort()
    assert [re.sub(r"\d+", "N", text) for text in recording_handlers.specialist_inputs] == ["a at-N", "b at-N"]
    assert get_results(run) == [[f"<{text.upper()}!>" for text in recording_handlers.specialist_inputs], "paid"]


def test_an_interceptor_skips_a_step_or_recovers_from_its_failure(create_governed_mesh, recording_handlers):
    recording_handlers.replies = [NonRetryable("No."), NonRetryable("No.")]
    run = start_governed_flow(
        create_governed_mesh(interceptors=["Censor"]),
        ["shout", "secret"],
        ["shout", "recover"],
        ["shout", "other"],
        ["pay", "x"],
    )
    fallback_output = next(call.output for call in run.calls if call.name == "on_error")
    assert get_results(run) == ["Skipped: skipped", fallback_output.strip('"'), "CallFailed: handler_error", "paid"]
    assert recording_handlers.specialist_inputs == ["recover", "other"]


@pytest.mark.parametrize("method", ["before_step", "after_step", "on_error"])
def test_a_wrong_return_type_error_names_the_interceptor(create_governed_mesh, recording_handlers, method):
    recording_handlers.replies = [NonRetryable("No.")] if method == "on_error" else []
    run = start_governed_flow(create_governed_mesh(interceptors=["WrongTypeInterceptor"]), ["shout", method])
    assert f"The interceptor WrongTypeInterceptor returned a wrong value from {method}." in run.error.message


@pytest.mark.parametrize("name", ["beforeStep", "afterstep", "on_errors", "should_excute", "priorty"])
def test_a_misspelled_hook_is_rejected_and_a_helper_method_is_accepted(name):
    def create_interceptor(*names):
        return type("Mine", (), dict.fromkeys(names, lambda *_: None))()

    valid_name = "after_step" if name == "on_errors" else "on_error"
    with pytest.raises(UsageError, match=f"Mine.{name} would be ignored"):
        CallRules((create_interceptor(valid_name, name),))
    assert CallRules(
        (create_interceptor(valid_name, f"_{name}", "before_send", "errors", "should_retry", "before_turn"),)
    )


def test_an_allowlist_forbids_unlisted_calls(create_governed_mesh, recording_handlers):
    run = start_governed_flow(create_governed_mesh({"allow": ["shout"]}), ["shout", "a"], ["pay", "x"], ["child", []])
    assert (get_results(run), recording_handlers.effect_inputs) == (["A", *["CallFailed: forbidden"] * 2], [])


def test_retry_and_timeout_policies_override_the_contract_for_the_listed_calls(
    create_governed_mesh, recording_handlers
):
    recording_handlers.replies = [RuntimeError()] * 4
    mesh = create_governed_mesh(
        {"calls": ["shout"], "retry": {"attempts": 5, "backoff": "1m"}}, {"calls": ["pay"], "timeout": "0.000001ms"}
    )
    run = start_governed_flow(mesh, ["shout", "a"], ["pay", "x"])
    mesh.advance("30s")
    assert len(recording_handlers.specialist_inputs) == 1
    mesh.advance("1h")
    assert (get_results(run), len(recording_handlers.specialist_inputs), recording_handlers.effect_inputs) == (
        ["A", "CallFailed: timeout"],
        5,
        [],
    )


def test_failed_validation_retries_until_the_attempt_limit(create_governed_mesh, recording_handlers):
    recording_handlers.replies = ["A!", "A", "B!", "B!"]
    run = start_governed_flow(
        create_governed_mesh({"validation": "governed_copy:reject_exclamation", "retry": {"attempts": 2}}),
        ["shout", "a"],
        ["shout", "b"],
    )
    assert (get_results(run), recording_handlers.specialist_inputs) == (
        ["A", "CallFailed: invalid_output"],
        ["a", "a", "b", "b"],
    )


def test_an_approval_policy_blocks_delegations_and_effects_until_a_vote(create_governed_mesh, recording_handlers):
    mesh = create_governed_mesh({"approval": {"roles": ["officer"]}})
    run = start_governed_flow(mesh, ["shout", "a"], ["pay", "x"])
    assert (recording_handlers.specialist_inputs, [question.payload for question in run.questions]) == ([], ["a"])
    mesh.approve(roles=["officer"])
    mesh.reject()
    assert (get_results(run), recording_handlers.effect_inputs) == (["A", "Rejected: rejected"], [])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"policies": [{"calls": ["shuot"]}]}, r"line \d+: flows.governed.policies.0.calls: .*Did you mean 'shout'"),
        ({"policies": [{"retry": {"atempts": 2}}]}, r"line \d+: .*unknown field. Did you mean 'attempts'"),
        (
            {"interceptors": ["governed_copy:reject_exclamation"]},
            r"line \d+: flows.governed.interceptors.0: .* is no interceptor",
        ),
        (
            {"interceptors": ["governed_copy:MisspelledHookInterceptor"]},
            r"line \d+: .*before_stp .* Did you mean 'before_step'",
        ),
        (
            {"interceptors": ["governed_copy:Censr"]},
            r"line \d+: flows.governed.interceptors.0: .*Did you mean 'Censor'",
        ),
        ({"policies": [{"validation": "governed_copy:missing"}]}, r"line \d+: flows.governed.policies.0.validation: "),
    ],
)
def test_an_invalid_rule_fails_at_load_with_its_line_and_path(tmp_path, rules, message):
    with (
        pytest.raises(SetupError, match=message),
        CustomStoreMesh(InMemoryDatabase(), workspace=write_policy_workspace(tmp_path, **rules)),
    ):
        pass
    sys.modules.pop("governed_copy", None)


def test_a_policy_never_replaces_an_effects_own_approval():
    effect_policy = governed_flow.Effect("pay", str, str, approval=Approval(roles=["officer"])).policy
    with pytest.raises(UsageError, match="has an approval already"):
        Policy(approval=Approval(roles=["anyone"])).merge_into_call_policy("pay", effect_policy)


def test_yaml_and_python_policies_have_the_same_fields():
    entry = PolicyFields.model_fields["policies"].annotation.__args__[0]
    assert entry.model_fields.keys() == Policy.__dataclass_fields__.keys()
    assert entry.model_fields["approval"].annotation.__args__[0].model_fields.keys() == vars(Approval(["a"])).keys()


def test_an_undo_waits_for_the_approval_that_a_policy_requires(recording_handlers):
    refund, refunded = governed_flow.Effect("refund", Applied[str, str], str), []

    async def node(state):
        with governed(policies=[Policy(calls=["refund"], approval=Approval(roles=["officer"]))]):
            await perform(governed_flow.pay, "x", undo=refund)
        raise RuntimeError("Too late.")

    graph = StateGraph(governed_flow.State).add_node(node).add_edge(START, "node")
    handlers = {
        governed_flow.pay: recording_handlers.pay,
        refund: lambda text, ctx: refunded.append(text) or "refunded",
    }
    with CustomStoreMesh(InMemoryDatabase(), flows={"governed": graph}, handlers=handlers) as mesh:
        start_governed_flow(mesh)
        assert (recording_handlers.effect_inputs, refunded) == (["x"], [])
        mesh.approve(roles=["officer"])
        assert len(refunded) == 1


def test_a_policy_for_a_child_flow_is_rejected(create_governed_mesh, recording_handlers):
    run = start_governed_flow(
        create_governed_mesh({"calls": ["governed"], "approval": {"roles": ["officer"]}}), ["child", [["pay", "x"]]]
    )
    assert recording_handlers.effect_inputs == []
    assert "'governed' is a flow" in run.error.message

"""A worker whose contract requires more than the stored approval gets the missing votes."""

import contextlib
import random

import pytest

from recibo import Approval
from recibo_contracts.calls import approvals, state_machine
from recibo_contracts.calls.models import Call, CallPolicy, Principal, Receipt
from recibo_contracts.config.base import ApprovalEntry
from recibo_contracts.errors import Conflict, Forbidden
from recibo_contracts.messages import WorkerPolicy

HOUR = 3600
ROLES = {"ana": "finance", "bo": "finance", "cy": "finance", "di": "audit", "ed": "audit", "flo": "director"}
FORMAT_1_DEFAULT = CallPolicy(roles=("finance",), expires=168 * HOUR)


def create_policy(roles=("finance",), **options):
    return CallPolicy(**Approval(roles, **options).call_policy_fields)


def open_call(policy):
    call = Call(Receipt("call", "effect", "pay", "conversation", "", policy), input=b'{"amount":50}', requester="ana")
    state_machine.initialize_call(call)
    return call


def cast_vote(call, name, edit=None):
    state_machine.record_vote(call, Principal(name=name, roles=(ROLES[name],)), True, None, call.receipt.revision, edit)


def claim_call(call, policy):
    return state_machine.grant_claim(
        call, f"token-{len(call.events)}", "worker", WorkerPolicy(kind="effect", policy=policy), 5
    )


def list_voters(call):
    return [vote.by.name for vote in call.receipt.approval_state.votes]


@pytest.mark.parametrize("approval", [Approval(["finance"]), Approval(**dict(ApprovalEntry(roles=("finance",))))])
def test_the_requester_is_excluded_by_default(approval):
    with pytest.raises(Forbidden, match=r"role finance.*exclude_requester=False"):
        cast_vote(open_call(CallPolicy(**approval.call_policy_fields)), "ana")


def test_the_requester_may_approve_if_not_excluded():
    cast_vote(call := open_call(policy := create_policy(exclude_requester=False)), "ana")
    assert claim_call(call, policy)


def test_a_format_1_approval_finishes_under_a_worker_with_the_new_default():
    cast_vote(call := open_call(FORMAT_1_DEFAULT), "bo")
    assert claim_call(call, create_policy())
    cast_vote(call := open_call(FORMAT_1_DEFAULT), "ana")
    assert (claim_call(call, create_policy()), call.receipt.wait_reason, list_voters(call)) == (None, "approval", [])
    cast_vote(call, "bo")
    assert claim_call(call, create_policy())


def test_a_retained_vote_keeps_its_original_expiry():
    cast_vote(call := open_call(create_policy(expires="2h")), "bo")
    call.now = HOUR
    assert claim_call(call, create_policy(count=2, expires="7d")) is None
    assert (list_voters(call), approvals.get_expiry_time(call.receipt, call.due_at)) == (["bo"], 2 * HOUR)
    call.now = 2 * HOUR
    with pytest.raises(Conflict, match="expired"):
        cast_vote(call, "cy")


def test_a_vote_after_an_early_escalation_does_not_count_under_a_later_one():
    call = open_call(create_policy(escalate_after="1h", escalate_to=["director"]))
    call.now, worker_policy = HOUR, create_policy(escalate_after="3h", escalate_to=["director"])
    cast_vote(call, "flo")
    assert (claim_call(call, worker_policy), approvals.get_allowed_roles(call.receipt)) == (None, ("finance",))
    call.now = 3 * HOUR
    cast_vote(call, "flo")
    assert claim_call(call, worker_policy)


@pytest.mark.parametrize(("worker_roles", "editable"), [(["finance"], ("amount",)), (["audit"], ())])
def test_a_field_stays_editable_only_if_the_worker_rule_implies_the_graph_rule(worker_roles, editable):
    cast_vote(call := open_call(create_policy(editable=["amount"])), "bo")
    claim_call(call, create_policy(worker_roles, count=2, editable=["amount"]))
    assert approvals.get_active_policy(call.receipt).rule.editable == editable


def test_a_reopened_call_requires_all_votes_again():
    cast_vote(call := open_call(create_policy()), "bo")
    claim_call(call, worker_policy := create_policy(count=2))
    state_machine.record_vote(call, Principal(name="cy", roles=("finance",)), False, None)
    state_machine.reopen_call(call)
    cast_vote(call, "cy")
    assert (claim_call(call, worker_policy), list_voters(call)) == (None, ["cy"])
    cast_vote(call, "bo")
    assert claim_call(call, worker_policy)


def generate_rule(rng):
    return {
        "roles": rng.choice([["finance"], ["audit"], ["finance", "audit"]]),
        "count": rng.randint(1, 2),
        "exclude_requester": rng.random() < 0.5,
        "threshold": rng.choice([None, ("amount", 10), ("amount", 100)]),
    }


def is_rule_satisfied(rule, voters):
    valid_voters = {name for name in voters if ROLES[name] in rule["roles"]} - (
        {"ana"} if rule["exclude_requester"] else set()
    )
    return len(valid_voters) >= rule["count"] or rule["threshold"] == ("amount", 100)


def test_workers_with_different_rules_each_reopen_an_approval_at_most_once():
    for seed in range(300):
        rng, voters, reopened_by = random.Random(seed), set(), []
        graph_rule, *worker_rules = (generate_rule(rng) for _ in range(4))
        call = open_call(create_policy(**graph_rule))
        while call.receipt.state == "pending":
            if call.receipt.wait_reason:
                with contextlib.suppress(Forbidden, Conflict):
                    cast_vote(call, name := rng.choice(list(ROLES)))
                    voters.add(name)
                continue
            rule = rng.choice(worker_rules)
            is_granted = claim_call(call, create_policy(**rule)) is not None
            assert is_granted == is_rule_satisfied(rule, voters), seed
            assert rule not in reopened_by or is_granted, seed
            reopened_by.append(rule)
        assert (call.receipt.state, is_rule_satisfied(graph_rule, voters)) == ("running", True), seed

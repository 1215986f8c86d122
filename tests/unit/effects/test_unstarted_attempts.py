"""An attempt either starts or is reported as not started, and the state machine accepts a late report of that."""

import time

import pytest

from recibo_contracts import messages
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.direct_dispatch import build_not_started_report
from recibo_contracts.calls.models import Call, CallPolicy, Receipt
from recibo_contracts.ids import generate_execution_id, generate_token
from recibo_worker.token_registry import TokenRegistry

CLAIM = messages.Claim(call=f"{generate_execution_id()}-{'0' * 20}", token=generate_token())
NOT_STARTED_REPORT = build_not_started_report(CLAIM.call, CLAIM.token, "the worker was stalled")


def fence_grants(registry, *claims, seconds_later=0):
    response = messages.HeartbeatResponse(v=1, lease_seconds=5, unconfirmed_grants=claims)
    return registry.fence_unreceived_grants(response, time.monotonic() + seconds_later)


def test_a_revoked_claim_never_starts():
    registry = TokenRegistry()
    registry.register_claim(CLAIM)
    registry.revoke_waiting_claims()
    assert (registry.list_revoked_claims(), registry.start_attempt(CLAIM.token)) == ([CLAIM], False)


def test_an_attempt_that_ran_is_never_fenced_while_the_ledger_lists_it():
    registry = TokenRegistry()
    assert registry.register_claim(CLAIM) and registry.start_attempt(CLAIM.token)
    registry.revoke_waiting_claims()
    assert registry.list_revoked_claims() == fence_grants(registry, CLAIM) == []
    registry.release_token(CLAIM.token)
    assert fence_grants(registry) == fence_grants(registry, CLAIM, seconds_later=3600) == []
    assert not registry.register_claim(CLAIM)
    fence_grants(registry, seconds_later=3600)
    assert registry.register_claim(CLAIM), "The registry must forget a token whose report is committed."


def create_call_in_doubt(has_lookup=False):
    policy = messages.WorkerPolicy(kind="effect", policy=CallPolicy(attempts=1), has_lookup=has_lookup)
    call = Call(Receipt(CLAIM.call, "effect", "pay", "conversation", "", policy.policy), now=0)
    state_machine.initialize_call(call)
    state_machine.grant_claim(call, CLAIM.token, "worker", policy, 5)
    call.now = 100
    state_machine.process_due_call(call, None, in_grace_period=False)
    if has_lookup:
        assert state_machine.grant_claim(call, generate_token(), "worker", policy, 5).lookup
    else:
        assert call.receipt.state == "in_doubt"
    return call


@pytest.mark.parametrize("has_lookup", [False, True])
def test_a_late_non_start_queues_the_call_at_no_cost(has_lookup):
    call = create_call_in_doubt(has_lookup)
    state_machine.record_attempt_report(call, NOT_STARTED_REPORT, None)
    receipt = call.receipt
    assert (receipt.state, call.is_queued, receipt.active_attempt) == ("pending", True, None)
    assert receipt.remaining_attempt_count == 1


def test_a_non_start_does_not_replace_an_earlier_report_of_the_worker():
    call = create_call_in_doubt()
    for report in (messages.AttemptReport(call=CLAIM.call, token=CLAIM.token, outcome="unknown"), NOT_STARTED_REPORT):
        state_machine.record_attempt_report(call, report, None)
    assert call.receipt.state == "in_doubt"

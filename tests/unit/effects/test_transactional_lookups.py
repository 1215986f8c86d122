"""The state machine trusts an empty lookup only if it and every unknown attempt are transactional."""

import pytest

from recibo_contracts.calls import attempts, state_machine
from recibo_contracts.calls.models import Call, CallPolicy, Receipt
from recibo_contracts.calls.worker_reports import AttemptReport, WorkerPolicy
from recibo_contracts.ids import generate_execution_id, generate_token


def create_call(**policy):
    call = Call(Receipt(f"{generate_execution_id()}-{'0' * 20}", "effect", "pay", "c", "", CallPolicy(**policy)), now=1)
    state_machine.initialize_call(call)
    return call


def run_attempt(call, outcome, is_transactional=True):
    if not call.is_queued:
        call.now = call.due_at
        state_machine.process_due_call(call, None, in_grace_period=False)
    policy = WorkerPolicy(kind="effect", policy=call.receipt.policy, has_lookup=True, is_transactional=is_transactional)
    attempt = state_machine.grant_claim(call, generate_token(), "worker", policy, 5)
    report = AttemptReport(call=call.receipt.id, token=attempt.token, outcome=outcome)
    state_machine.record_attempt_report(call, report, None)
    return attempt


@pytest.mark.parametrize("is_attempt_transactional", [False, True])
@pytest.mark.parametrize("is_lookup_transactional", [False, True])
def test_an_empty_lookup_proves_nothing_across_a_change_of_handler(is_attempt_transactional, is_lookup_transactional):
    call = create_call()
    attempt = run_attempt(call, "unknown", is_attempt_transactional)
    run_attempt(call, "not_found", is_lookup_transactional)
    assert bool(attempt.cleared_by) == (is_attempt_transactional and is_lookup_transactional)


def test_an_idempotent_transactional_effect_is_looked_up_before_it_is_repeated():
    call = create_call(idempotent_for=3600)
    run_attempt(call, "unknown")
    assert run_attempt(call, "not_found").lookup


def test_a_cancelled_effect_is_not_repeated_after_an_empty_lookup():
    call = create_call()
    run_attempt(call, "unknown")
    call.has_execution_ended = True
    run_attempt(call, "not_found")
    assert call.receipt.state == "cancelled"


def test_only_a_long_outage_of_the_target_causes_doubt_and_a_lookup_ends_it():
    call = create_call(attempts=1)
    run_attempt(call, "unknown")
    while call.receipt.state == "pending":
        run_attempt(call, "unknown")
    assert (call.receipt.state, call.now > attempts.MAX_TARGET_OUTAGE_SECONDS) == ("in_doubt", True)
    run_attempt(call, "not_found")
    assert (call.receipt.state, call.receipt.error.category) == ("failed", "not_applied")

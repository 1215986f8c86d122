"""After a restore, neither the advice nor an automatic step relies on a call's idempotency key."""

import pytest

from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Call, CallPolicy, Receipt, RestoreInfo
from recibo_contracts.calls.worker_reports import AttemptReport, WorkerPolicy
from recibo_platform.engine.read_models import _build_call_attention

TOKEN = "0" * 16
POLICY = CallPolicy(timeout=10, attempts=3, idempotent_for=86_400, settles_within=1)


@pytest.mark.parametrize("has_lookup", [False, True])
def test_an_effect_that_the_backup_lacks_stays_in_doubt_with_advice_to_search_by_input(has_lookup):
    receipt = Receipt(f"{'0' * 28}-{'0' * 20}", "effect", "pay", "conversation", "traceparent", POLICY)
    restore = RestoreInfo(restored_at=100, first_restored_at=100, call_opened_at=200, execution_created_at=50)
    call = Call(receipt, now=200, is_queued=True, restore=restore)
    worker_policy = WorkerPolicy(kind="effect", policy=POLICY, has_lookup=has_lookup)
    attempt = state_machine.grant_claim(call, TOKEN, "worker", worker_policy, 5)
    if has_lookup:
        assert attempt.lookup
        state_machine.record_attempt_report(
            call, AttemptReport(call=receipt.id, token=TOKEN, outcome="not_found"), None
        )
    assert (receipt.state, call.is_queued) == ("in_doubt", False)
    assert "Search the target by the input" in receipt.unknown_attempts[-1].message
    attention = _build_call_attention(receipt)
    assert "Search the target by the effect's input. The idempotency key may differ" in attention.message
    assert "Query the target" not in attention.message
    assert attention.actions[1].description.startswith("If a search by the input")


def test_without_a_restore_the_advice_names_the_key_and_the_input():
    policy = CallPolicy(timeout=10, attempts=1)
    receipt = Receipt(f"{'0' * 28}-{'0' * 20}", "effect", "pay", "conversation", "traceparent", policy)
    call = Call(receipt, now=200, is_queued=True)
    state_machine.grant_claim(call, TOKEN, "worker", WorkerPolicy(kind="effect", policy=policy), 5)
    state_machine.record_attempt_report(call, AttemptReport(call=receipt.id, token=TOKEN, outcome="unknown"), None)
    message = _build_call_attention(receipt).message
    assert f"the idempotency key {receipt.idempotency_key}" in message
    assert f"search by the effect's input, which `recibo show {receipt.id}` prints" in message

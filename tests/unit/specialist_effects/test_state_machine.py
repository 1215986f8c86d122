"""Invariants of a delegation with nested calls, under seeded random sequences of transitions."""

import random

import pytest

from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import SETTLED_STATES, Call, CallPolicy, NestedCallRules, Receipt, RestoreInfo
from recibo_contracts.calls.worker_reports import AttemptReport, WorkerPolicy

EXECUTION_ID = "0" * 28
POLICY = CallPolicy(attempts=3, backoff=0)


def create_call(number, kind, **fields):
    call = Call(Receipt(f"{EXECUTION_ID}-{number:020x}", kind, kind, "c", "", POLICY, **fields), now=10)
    state_machine.initialize_call(call)
    return call


class Simulation:
    """One delegation and its effects. The ledger's part follows `recibo_ledger.nested_calls`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.parent = create_call(0, "delegation")
        self.effects = []
        self.tokens = []

    @property
    def open_effects(self):
        return [call for call in self.effects if call.receipt.state not in SETTLED_STATES]

    def claim(self, call):
        token = f"{len(self.tokens):016x}"
        if state_machine.grant_claim(call, token, "w", WorkerPolicy(kind=call.receipt.kind, policy=POLICY), 10):
            self.tokens.append((call, token))

    def report(self, call, token, outcome):
        state_machine.record_attempt_report(
            call, AttemptReport(call=call.receipt.id, token=token, outcome=outcome), b"1"
        )

    def propagate(self, call):
        state_machine.process_due_call(call, 99, in_grace_period=False)
        if call.due_at is None or not (call.receipt.state in SETTLED_STATES or call.receipt.pending_error):
            return
        state_machine.clear_due_time(call)
        if call is not self.parent:
            state_machine.resume_delegation(self.parent, call.receipt.id)
        elif open_effects := self.open_effects:
            for effect in open_effects:
                state_machine.withdraw_nested_call(effect)
        else:
            state_machine.finish_failure(call, self.list_applied_effects())

    def list_applied_effects(self):
        return tuple(("effect", call.receipt.id) for call in self.effects if call.receipt.state == "completed")

    def take_step(self):
        parent, choose = self.parent, self.random.choice
        is_running = parent.receipt.active_attempt and not parent.is_abandoned
        match self.random.choices(
            ["claim", "open", "suspend", "report", "propagate", "withdraw"], [6, 3, 3, 4, 6, 0.2]
        ):
            case ["claim"]:
                self.claim(choose([parent, *self.effects]))
            case ["open"] if is_running:
                state_machine.record_nested_call(parent)
                self.effects.append(create_call(len(self.effects) + 1, "effect", parent_call_id=parent.receipt.id))
            case ["suspend"] if is_running and self.open_effects:
                remaining_count = parent.receipt.remaining_attempt_count
                state_machine.suspend_attempt(parent, [choose(self.open_effects).receipt])
                assert parent.receipt.remaining_attempt_count == remaining_count + 1
                assert (parent.due_at, parent.is_queued, parent.receipt.active_attempt) == (None, False, None)
            case ["report"] if self.tokens:  # The report may be late or repeated.
                call, token = choose(self.tokens[-4:])
                was_active = call.receipt.active_attempt and call.receipt.active_attempt.token == token
                previous_state = call.receipt.state
                self.report(call, token, choose(["succeeded", "not_applied", "not_applied"]))
                assert was_active or not call.receipt.has_nested_calls or call.receipt.state == previous_state
            case ["propagate"]:
                self.propagate(choose([parent, *self.effects]))
            case ["withdraw"] if parent.receipt.state not in SETTLED_STATES:
                state_machine.withdraw_call(parent, "active")

    def check_invariants(self):
        receipt = self.parent.receipt
        for call in (self.parent, *self.effects):
            assert not (call.is_queued and (call.receipt.state in SETTLED_STATES or call.receipt.wait_reason))
            assert sum(attempt.outcome == "succeeded" for attempt in call.receipt.attempts) <= 1 or call is self.parent
        if receipt.state in ("failed", "cancelled"):
            assert (self.open_effects, receipt.error.applied_effects) == ([], self.list_applied_effects())

    def run_to_end(self):
        for _ in range(20):
            for call in (*self.effects, self.parent):
                self.claim(call)
                if attempt := call.receipt.active_attempt:
                    self.report(call, attempt.token, "succeeded")
                self.propagate(call)


@pytest.mark.parametrize("first_seed", [0, 100, 200])
def test_no_resumption_is_lost_and_a_failure_lists_exactly_the_applied_effects(first_seed):
    final_states = set()
    for seed in range(first_seed, first_seed + 100):
        simulation = Simulation(seed)
        for _ in range(80):
            simulation.take_step()
            simulation.check_invariants()
        simulation.run_to_end()
        simulation.check_invariants()
        for call in (simulation.parent, *simulation.effects):
            assert call.receipt.state in SETTLED_STATES and call.due_at is None, seed
        final_states.add(simulation.parent.receipt.state)
    assert final_states == SETTLED_STATES


def start_delegation():
    call = create_call(0, "delegation", nested_rules=NestedCallRules(lists_effects=True))
    state_machine.grant_claim(call, "0" * 16, "w", WorkerPolicy(kind="delegation", policy=POLICY), 10)
    return call


@pytest.mark.parametrize("outcome", ["succeeded", "unknown"])
def test_an_attempt_that_outlives_a_restore_runs_again_and_is_not_counted(outcome):
    call = start_delegation()
    call.now, call.restore = 12, RestoreInfo(11, 11, 10, 10)
    report = AttemptReport(call=call.receipt.id, token="0" * 16, outcome=outcome, final=True)
    state_machine.record_attempt_report(call, report, b"1")
    assert (call.receipt.state, call.is_queued, call.receipt.remaining_attempt_count) == ("pending", True, 3)


def test_a_withdrawn_delegation_lists_its_applied_effects_although_its_execution_has_ended():
    call, applied_effects = start_delegation(), (("pay", "id"),)
    state_machine.record_nested_call(call)
    state_machine.withdraw_call(call, "active")
    call.has_execution_ended = True
    state_machine.cancel_if_execution_ended(call)
    state_machine.finish_failure(call, applied_effects)
    assert (call.receipt.state, call.receipt.error.applied_effects) == ("cancelled", applied_effects)

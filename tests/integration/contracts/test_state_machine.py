"""Checks the guarantees for results, effects and approvals on PostgreSQL, with all actors racing.

Two executions make one call each. An actor works from a fresh or a stale read, and its action counts only if the
compare-and-set succeeds. The invariants are checked against `ExternalServiceModel`, never against the receipts alone.
"""

import asyncio
import contextlib
import copy
from unittest.mock import AsyncMock

import psycopg
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import SETTLED_STATES, Call, CallPolicy, Principal, Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Conflict, Failure, Forbidden
from recibo_contracts.ids import compute_call_id, generate_execution_id, get_execution_id
from recibo_contracts.messages import AttemptReport, WorkerPolicy
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.migrate import open_database
from recibo_platform.engine.calls import call_service
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, NewCall
from recibo_platform.engine.calls.withdrawals import commit_with_withdrawals
from recibo_platform.engine.executions.execution_service import ExecutionRequest, ExecutionService
from recibo_platform.observability.tracing import start_trace
from tests.support.cluster import create_test_database
from tests.support.contracts.external_service_model import ExternalServiceModel

TIMEOUT, LEASE, EXPIRES, KEY_LIFETIME, SETTLES_WITHIN = 10, 5, 100, 40, 8
OFFICER, VIEWER = Principal(name="ana", roles=("officer",)), Principal(name="vic", roles=("viewer",))

indexes = st.integers(0, 7)
rarely_true = st.sampled_from([False, False, False, True])
outcomes = st.sampled_from(["unknown", "unknown", None, "not_applied"])


def build_worker_policy(kind="effect", has_lookup=False, **policy):
    return WorkerPolicy(kind=kind, has_lookup=has_lookup, policy=CallPolicy(timeout=TIMEOUT, expires=EXPIRES, **policy))


CONTRACTS = {
    "delegation": build_worker_policy("delegation"),
    "effect": build_worker_policy(),
    "approved": build_worker_policy(roles=OFFICER.roles),
    "idempotent": build_worker_policy(idempotent_for=KEY_LIFETIME),
    "lookup": build_worker_policy(has_lookup=True),
    "settling lookup": build_worker_policy(has_lookup=True, settles_within=SETTLES_WITHIN),
    "all options": build_worker_policy(
        has_lookup=True, settles_within=SETTLES_WITHIN, idempotent_for=KEY_LIFETIME, roles=OFFICER.roles
    ),
}


def select_item(items, number):
    """Return an item. A small `number` selects the latest items, which have the most activity."""
    return items[-1 - number // 2 % len(items)]


class StoreHarness:
    """PostgreSQL with a clock that the test advances. It has no message bus, so nothing can rely on a notification."""

    def __init__(self, run, database, connection):
        self.run, self.database, self.execute_sql = run, database, connection.execute
        self.call_service = call_service.CallService(database, AsyncMock())
        self.executions = ExecutionService(self.call_service, Workspace(name="test"))
        self.external_service = None

    def wrap_with_model_clock(self, load):
        async def load_at_model_time(*arguments):
            calls = await load(*arguments)
            for call in calls:
                call.now = self.external_service.now
            return calls

        return load_at_model_time

    def open_call(self, kind, policy, key, input):
        execution, trace = generate_execution_id(), start_trace(None)
        self.run(
            self.executions.start_execution(
                ExecutionRequest(execution, "flow", None, b"{}", {}, "test", None, None, trace)
            )
        )
        receipt = Receipt(
            compute_call_id(execution), kind, "it", execution, trace.traceparent, policy, key=key, input_digest=input
        )
        state_machine.initialize_call(call := Call(receipt))
        self.commit(ExecutionCommit(execution, "host", heads={"": "step"}, calls=[NewCall(call, b"{}", 64, "step")]))
        due = None if call.due_at is None else self.external_service.now + call.due_at
        self.execute_sql("update recibo.calls set due_at = to_timestamp(%s) where id = %s", (due, receipt.id))
        return receipt.id

    def commit(self, commit):
        acquire_sql = (
            "update recibo.executions set status = 'running', token = 'host' where id = %s and ended_at is null"
        )
        self.execute_sql(acquire_sql, (commit.execution_id,))
        self.run(commit_with_withdrawals(self.call_service, [commit]))


class CallStateMachine(RuleBasedStateMachine):
    def __init__(self, store, worker_policy):
        super().__init__()
        self.store, self.run, self.worker_policy = store, store.run, worker_policy
        self.latest, self.stale = {}, {}
        self.withdrawn = set()
        self.approved_until, self.results, self.token_count = {}, {}, 0

    @initialize(
        attempts=st.sampled_from([3, 2, 1]), keyed=st.booleans(), inputs_differ=rarely_true, graph_is_lax=st.booleans()
    )
    def open_calls(self, attempts, keyed, inputs_differ, graph_is_lax):
        kind, policy = self.worker_policy.kind, self.worker_policy.policy.model_copy(update={"attempts": attempts})
        self.external_service = self.store.external_service = ExternalServiceModel(
            policy.idempotent_for, policy.settles_within
        )
        self.store.execute_sql(
            "delete from recibo.calls; delete from recibo.business_keys; delete from recibo.executions"
        )
        lax_policy = policy.model_copy(update={"roles": (), "idempotent_for": 10**6, "settles_within": 0})
        key = "key" if keyed and kind == "effect" else None
        self.ids = [
            self.store.open_call(kind, policy, key, "a"),
            self.store.open_call(
                kind, lax_policy if graph_is_lax and kind == "effect" else policy, key, "ab"[inputs_differ]
            ),
        ]
        self.reload_calls()
        self.advance_clock(0, False, False, False)

    def reload_calls(self):
        calls = {call.receipt.id: call for call in self.run(call_service.load_calls(self.store.database, self.ids))}
        self.latest = {id: calls[id] for id in self.ids}

    def filter_call_ids(self, condition):
        return [id for id, call in self.latest.items() if condition(call)]

    def read_call(self, id, stale):
        if stale and id in self.stale:
            return copy.deepcopy(self.stale[id])
        call = copy.deepcopy(self.latest[id])
        call.now = self.external_service.now
        return call

    def save_call(self, call):
        """Save `call`, and return whether the actor may act on its decision."""
        if call.is_modified:
            self.run(call_service.save_calls(self.store.database, [call]))
            self.record_change()
        return bool(call.saved_row or not call.is_modified)

    def record_change(self):
        """Reload the calls, and keep the previous snapshot of each modified call as a stale read."""
        before = {id: self.read_call(id, False) for id in self.ids}
        self.reload_calls()
        for id, call in self.latest.items():
            if (call.row.version, call.has_execution_ended) != (before[id].row.version, before[id].has_execution_ended):
                self.stale[id] = before[id]

    def list_candidates(self, condition):
        stale = [(id, True) for id, call in self.stale.items() if condition(call)]
        return stale + [(id, False) for id in self.filter_call_ids(condition)] * 2

    # Workers

    @precondition(lambda self: self.list_candidates(lambda call: call.is_queued))
    @rule(index=indexes, outcome=outcomes, is_delivered=st.booleans())
    def claim(self, index, outcome, is_delivered):
        self.run_attempt(
            *select_item(self.list_candidates(lambda call: call.is_queued), index * 2), outcome, is_delivered
        )

    def run_attempt(self, id, stale, outcome, is_delivered):
        self.token_count += 1
        call = self.read_call(id, stale)
        before = self.latest[id]
        attempt = state_machine.grant_claim(call, f"{self.token_count:016x}", "worker", self.worker_policy, LEASE)
        if not self.save_call(call) or not attempt:
            return
        assert before.was_open, "A recorded call was granted again."
        assert before.receipt.unknown_attempts or not before.has_execution_ended, (
            "A call started after its execution had ended."
        )
        assert before.receipt.unknown_attempts or id not in self.withdrawn, "A call started after it was withdrawn."
        if self.worker_policy.policy.roles and not attempt.lookup:
            assert call.now < self.approved_until.get(id, 0), "An effect was granted with no valid approval."
            self.approved_until[id] = float("inf")
        request = self.external_service.send_attempt_request(id, attempt, call.receipt.idempotency_key)
        if self.worker_policy.kind == "effect" and request.key not in self.external_service.incorrectly_resolved:
            assert not self.external_service.could_apply_twice(request), "An effect was sent again on a guess."
        if outcome:
            self.send_report(request, outcome, is_delivered, False, False)

    @precondition(lambda self: self.external_service.sent_requests)
    @rule(index=indexes)
    def claim_again(self, index):
        request = select_item(self.external_service.sent_requests, index)
        call = self.read_call(request.call, False)
        settled, attempts = call.receipt.state in SETTLED_STATES, len(call.receipt.attempts)
        attempt = state_machine.grant_claim(call, request.token, "worker", self.worker_policy, LEASE)
        assert attempt is None or (attempt.token == request.token and not settled)
        assert len(call.receipt.attempts) == attempts
        self.save_call(call)

    @precondition(lambda self: any(request.state == "sent" for request in self.external_service.sent_requests))
    @rule(index=indexes)
    def deliver_request(self, index):
        self.external_service.deliver_request(
            select_item([request for request in self.external_service.sent_requests if request.state == "sent"], index)
        )

    @precondition(lambda self: self.external_service.sent_requests)
    @rule(
        index=indexes,
        outcome=st.sampled_from(["unknown", "succeeded", "not_applied", "deferred", "failed"]),
        is_delivered=st.booleans(),
        final=rarely_true,
        stale=rarely_true,
    )
    def report(self, index, outcome, is_delivered, final, stale):
        self.send_report(select_item(self.external_service.sent_requests, index), outcome, is_delivered, final, stale)

    def send_report(self, request, outcome, is_delivered, final, stale):
        """Send a report that may omit what the worker knows, but is never false."""
        if outcome in ("not_applied", "deferred"):
            self.external_service.discard_request(request)
        elif is_delivered or outcome == "succeeded":
            self.external_service.deliver_request(request)
        if request.lookup and outcome != "failed":
            outcome = "succeeded" if request.result else "not_found"
        elif (outcome == "succeeded") != (request.state == "landed") and outcome != "failed":
            outcome = "unknown"
        call = self.read_call(request.call, stale)
        report = AttemptReport(call=request.call, token=request.token, outcome=outcome, final=final, retry_after=3)
        state_machine.record_attempt_report(call, report, request.result)
        self.save_call(call)

    # The clock

    @rule(
        seconds=st.sampled_from([3, 6, 13, 0, 21, 45, 150]),
        alive=rarely_true,
        in_grace_period=rarely_true,
        stale=rarely_true,
    )
    def advance_clock(self, seconds, alive, in_grace_period, stale):
        self.external_service.advance_model_clock(seconds)
        due = set(self.run(queries.calls.get_due_work(self.store.database, limit=10, capabilities=[]))[0].call_ids)
        for id in self.filter_call_ids(lambda call: call.receipt.id in due):
            call = self.read_call(id, stale)
            state_machine.process_due_call(call, self.external_service.now + LEASE if alive else None, in_grace_period)
            if call.is_modified:
                self.save_call(call)
            elif call.receipt.wait_reason:
                self.run(self.store.call_service.resolve_waits([call]))
                self.record_change()

    @rule(
        delays=st.lists(st.sampled_from([0, 3, 13, 35, 150]), min_size=2, max_size=4),
        outcome=outcomes,
        is_delivered=st.booleans(),
    )
    def run_retry_rounds(self, delays, outcome, is_delivered):
        """Run several attempts in one step, since single steps rarely reach a lookup or the end of a time window."""
        for delay in delays:
            self.advance_clock(delay, False, False, False)
            for id in self.filter_call_ids(lambda call: call.is_queued):
                self.run_attempt(id, False, outcome, is_delivered)

    # Approvers and operators

    @precondition(lambda self: self.list_candidates(lambda call: call.receipt.wait_reason == "approval"))
    @rule(index=indexes, principal=st.sampled_from([OFFICER, OFFICER, VIEWER]), rejects=rarely_true)
    def decide(self, index, principal, rejects):
        id, stale = select_item(self.list_candidates(lambda call: call.receipt.wait_reason == "approval"), index * 2)
        call = self.read_call(id, stale)
        expiry = call.due_at
        with contextlib.suppress(Conflict, Forbidden):
            state_machine.record_vote(call, principal, not rejects, None)
            if self.save_call(call):
                assert principal is OFFICER and call.now < expiry
                assert id not in self.withdrawn, "An approval was decided after it was withdrawn."
                self.approved_until[id] = 0 if rejects else expiry

    @precondition(lambda self: self.list_candidates(lambda call: call.receipt.state == "in_doubt"))
    @rule(index=indexes, guesses=rarely_true)
    def resolve(self, index, guesses):
        id, stale = select_item(self.list_candidates(lambda call: call.receipt.state == "in_doubt"), index * 2)
        call = self.read_call(id, stale)
        key = call.receipt.idempotency_key
        output = None if guesses else self.external_service.get_applied_result(key)
        state_machine.resolve_in_doubt_call(call, OFFICER, output, call.receipt.attempt_count)
        if self.save_call(call) and output is None:
            for request in self.external_service.list_possibly_applied(id):
                self.external_service.incorrectly_resolved.add(
                    key
                ) if guesses else self.external_service.discard_request(request)

    @precondition(lambda self: self.filter_call_ids(lambda call: not call.has_execution_ended))
    @rule(index=indexes, cancelled=rarely_true, is_finalized=st.booleans(), claimed=st.booleans())
    def end_execution(self, index, cancelled, is_finalized, claimed):
        id = select_item(self.filter_call_ids(lambda call: not call.has_execution_ended), index)
        execution = get_execution_id(id)
        if cancelled:
            self.run(self.store.executions.cancel_execution(execution, OFFICER))
        else:
            causes = (id,) if self.latest[id].receipt.state == "failed" else ()
            error = Failure(category="graph_error", message="A node raised.", calls=causes)
            self.store.commit(ExecutionCommit(execution, "host", stop_reason="failed", error=error))
            if is_finalized:
                self.run(self.store.executions.finalize_execution(execution))
        self.record_change()
        if claimed:
            self.run_attempt(id, True, None, False)

    @precondition(lambda self: self.filter_call_ids(lambda call: call.has_execution_ended))
    @rule(index=indexes)
    def retry(self, index):
        id = select_item(self.filter_call_ids(lambda call: call.has_execution_ended), index)
        with contextlib.suppress(Conflict):
            self.run(self.store.executions.retry_execution(get_execution_id(id), OFFICER, False))
            self.record_change()
            if id in self.results and self.results[id][0] != "completed" and self.latest[id].was_open:
                del self.results[id]
                self.approved_until.pop(id, None)

    # The node

    @precondition(lambda self: self.filter_call_ids(lambda call: not call.has_execution_ended))
    @rule(index=indexes, is_fenced=rarely_true, claimed=st.booleans())
    def withdraw(self, index, is_fenced, claimed):
        id = select_item(self.filter_call_ids(lambda call: not call.has_execution_ended), index)
        before = self.latest[id].receipt
        self.store.commit(
            ExecutionCommit(get_execution_id(id), "former host" if is_fenced else "host", withdrawals={id: "active"})
        )
        self.record_change()
        if is_fenced:
            assert self.latest[id].receipt == before
            return
        self.withdrawn.add(id)
        if before.wait_reason == "key":  # The key's owner decides, at the ledger's next check.
            assert self.latest[id].due_at is not None
        elif not before.attempts:
            assert self.latest[id].receipt.state in SETTLED_STATES, (
                "A withdrawal left open a call that had not started."
            )
        if claimed:
            self.run_attempt(id, True, None, False)

    # Invariants

    @invariant()
    def check_effect_applied_at_most_once(self):
        for key, applications in self.external_service.applied.items() if self.worker_policy.kind == "effect" else ():
            assert len(applications) == 1 or key in self.external_service.incorrectly_resolved

    @invariant()
    def check_failed_effect_not_applied(self):
        for id in self.filter_call_ids(lambda call: call.receipt.state in ("failed", "cancelled")):
            is_resolved_correctly = (
                self.latest[id].receipt.idempotency_key not in self.external_service.incorrectly_resolved
            )
            assert not (
                self.worker_policy.kind == "effect"
                and is_resolved_correctly
                and self.external_service.list_possibly_applied(id)
            )

    @invariant()
    def check_result_is_correct_and_immutable(self):
        for id, state, output in self.store.execute_sql("select id, state, output from recibo.calls").fetchall():
            receipt = self.latest[id].receipt
            is_resolved_correctly = receipt.idempotency_key not in self.external_service.incorrectly_resolved
            assert state == receipt.state
            assert not (is_resolved_correctly and receipt.alert)
            if state == "completed":
                assert output in [result for _, result in self.external_service.applied[receipt.idempotency_key]]
            if receipt.alert and self.results.get(id, [state])[0] != "completed":
                del self.results[id]  # A success overrules a false `not_applied`, and says so.
            if id in self.results or state in SETTLED_STATES:
                assert self.results.setdefault(id, (state, output)) == (state, output)

    @invariant()
    def check_open_call_can_progress(self):
        for call in self.latest.values():
            can_progress = (
                call.is_queued
                or call.due_at is not None
                or call.receipt.wait_reason
                or call.receipt.state == "in_doubt"
            )
            assert bool(can_progress) == call.was_open

    def teardown(self):
        """Check that every call settles from its current state, if workers and operators report correctly."""
        for _ in range(12):
            if not self.filter_call_ids(lambda call: call.was_open):
                break
            self.stale.clear()
            if self.filter_call_ids(lambda call: call.is_queued):
                self.claim(0, "succeeded", True)
            elif self.filter_call_ids(lambda call: call.receipt.state == "in_doubt"):
                self.resolve(0, False)
            else:
                self.advance_clock(EXPIRES, False, False, False)
        assert not self.filter_call_ids(lambda call: call.was_open)
        if self.latest:
            self.check_effect_applied_at_most_once()
            self.check_result_is_correct_and_immutable()


@pytest.fixture
def store(postgres, monkeypatch):
    url = create_test_database(postgres.url) + "?options=-csynchronous_commit%3Doff"
    resources = contextlib.AsyncExitStack()
    with asyncio.Runner() as runner, psycopg.connect(url, autocommit=True) as connection:
        database = runner.run(resources.enter_async_context(open_database(Settings(postgres_url=url))))
        store = StoreHarness(runner.get_loop().run_until_complete, database, connection)
        monkeypatch.setattr(call_service, "load_calls", store.wrap_with_model_clock(call_service.load_calls))
        yield store
        runner.run(resources.aclose())


@pytest.mark.parametrize("contract", CONTRACTS)
def test_the_promises_hold_however_the_actors_race(store, contract):
    hypothesis_settings = settings(
        max_examples=30,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: CallStateMachine(store, CONTRACTS[contract]), settings=hypothesis_settings)

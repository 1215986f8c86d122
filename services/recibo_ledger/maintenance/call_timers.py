"""Processes calls that are due: timers, retry backoff, attempt deadlines, expired worker leases and waits."""

from collections.abc import Callable

from recibo_contracts.calls import state_machine
from recibo_ledger import metrics
from recibo_ledger.dispatch.circuit_breaker import record_breaker_outcomes
from recibo_ledger.maintenance.child_executions import ChildExecutions
from recibo_ledger.nested_calls.lifecycle import is_nested_work, propagate_settlements
from recibo_platform.engine.calls.call_service import CallService, StoredCall


class CallTimers:
    """Applies time-based call transitions. `check_grace_period` is `LeaseReaper.check_grace_period`."""

    def __init__(
        self, call_service: CallService, child_executions: ChildExecutions, check_grace_period: Callable[[], bool]
    ) -> None:
        self._call_service = call_service
        self._child_executions = child_executions
        self._check_grace_period = check_grace_period

    async def process_due_calls(self, call_ids: list[str]) -> list[StoredCall]:
        """Apply the transition that is due for each call, and return the calls."""
        calls = await self._call_service.update_parsable_calls(call_ids, self._apply_transition)
        metrics.record_call_metrics(calls)
        await record_breaker_outcomes(self._call_service, calls)
        # A due call with no time-based transition is waiting for a business key, a signal or a child execution.
        waiting_calls = [call for call in calls if not (call.is_modified or is_nested_work(call))]
        await propagate_settlements(
            self._call_service, [call for call in calls if not call.is_modified and is_nested_work(call)]
        )
        await self._call_service.resolve_waits([call for call in waiting_calls if call.receipt.wait_reason != "child"])
        await self._child_executions.update_child_calls(
            [call for call in waiting_calls if call.receipt.wait_reason == "child"]
        )
        return calls

    def _apply_transition(self, call: StoredCall) -> None:
        # A lock on the call or on its worker's lease may have delayed the attempt's report or a heartbeat.
        row_locks, attempt = self._call_service.row_locks, call.receipt.active_attempt
        is_delayed = attempt is not None and (
            row_locks.was_recently_locked(call.receipt.id)
            or row_locks.was_recently_locked(attempt.worker)
            or row_locks.is_deferred("leases", attempt.worker)
        )
        state_machine.process_due_call(call, call.row.worker_lease_expiry, self._check_grace_period() or is_delayed)

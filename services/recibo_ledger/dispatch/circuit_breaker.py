"""Per-capability circuit breakers, whose state is stored in PostgreSQL and shared by all executions and replicas."""

from typing import Any

from recibo_contracts.calls import state_machine
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import encode_rows
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls.call_service import CallService, StoredCall


class BreakerStateNotLoaded(Exception):
    """A call has a circuit breaker whose state was not loaded for this batch. The caller must reload and retry."""


class CapabilityCircuitBreakers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._states: dict[str, queries.circuit_breakers.BreakerStateRow | None] = {}

    async def load_states(self) -> None:
        """Reload the breaker states before a batch. No query runs until a call with a breaker has been claimed."""
        if self._states:
            rows = await queries.circuit_breakers.list_breaker_states(self._database, names=list(self._states))
            self._states |= {row.name: row for row in rows}

    def reject_if_open(self, call: StoredCall) -> bool:
        """Fail a queued call if its breaker is open and no attempt may have been applied. Return whether it failed."""
        receipt, breaker = call.receipt, call.receipt.policy.breaker
        if breaker is None or not call.is_queued or receipt.unknown_attempts or call.restore:
            return False
        if receipt.name not in self._states:
            self._states[receipt.name] = None
            raise BreakerStateNotLoaded
        state = self._states[receipt.name]
        if state is None or state.failures < breaker.failures or call.now >= state.failed_at + breaker.reset:
            return False
        message = (
            f"The circuit breaker of '{receipt.name}' is open: the last {state.failures} attempts failed. "
            f"No attempt starts until {breaker.reset:g} s after the last failure."
        )
        state_machine.fail_call(call, "circuit_open", message)
        return True


async def record_breaker_outcomes(call_service: CallService, calls: list[StoredCall]) -> None:
    """Add the failed attempts of saved `calls` to their breakers. A completed call resets the count.

    While the row of a breaker stays locked, it counts only the outcomes of the first batch that waited for it.
    """
    counts: dict[str, dict[str, Any]] = {}
    for call in calls:
        for event, detail in call.events if call.saved_row and call.receipt.policy.breaker else ():
            is_failure = event == "call.attempt_ended" and detail["outcome"] not in ("deferred", "not_found")
            name = call.receipt.name
            if is_failure:
                counts.setdefault(name, {"name": name, "failures": 0, "closes": False})["failures"] += 1
            elif event == "call.completed":
                counts[name] = {"name": name, "failures": 0, "closes": True}

    async def save_counts(names: list[str]) -> None:
        rows = encode_rows([counts[name] for name in names])
        await queries.circuit_breakers.record_failure_counts(call_service.database, counts=rows)

    if counts:
        await call_service.row_locks.run_batch("breakers", counts, save_counts)

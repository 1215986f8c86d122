"""Keeps executions that can't be parked from blocking those that wait for the memory budget."""

from collections.abc import Collection

from recibo_orchestrator.execution.runner import ExecutionRunner
from recibo_orchestrator.scheduling import eviction
from recibo_platform.config.settings import Settings
from recibo_platform.runtime.memory_budget import ByteSemaphore

FORCED_PARK_SECONDS = 60.0
"""An execution that has waited this long for a call is parked if others need its memory, even if that loses work."""
_MAX_OVERCOMMIT_FACTOR = 1.5
"""A waiting execution holds no temporary copies, so it uses at most half of its reservation."""


def relieve_memory_pressure(
    runners: Collection[ExecutionRunner], budget: ByteSemaphore, now: float, settings: Settings
) -> None:
    """Admit one execution beyond `budget`, or park one holder, if every holder of the memory waits for a call."""
    holders = [runner for runner in runners if runner.memory.reservation.is_blocking_others]
    if not holders or not all(eviction.is_blocked_on_call(holder, now) for holder in holders):
        return
    if waiter := _select_waiter(runners, holders, budget):
        waiter.memory.reservation.force_grant()
        return
    for holder in sorted(holders, key=lambda runner: (runner.has_unstored_value, runner.last_active_at)):
        if now - holder.last_active_at >= FORCED_PARK_SECONDS:
            eviction.evict_if_idle(holder, now, settings, len(runners), is_forced=True)
            if holder.is_closed:
                return


def _select_waiter(
    runners: Collection[ExecutionRunner], holders: Collection[ExecutionRunner], budget: ByteSemaphore
) -> ExecutionRunner | None:
    waiters = [runner for runner in runners if runner.memory.reservation.is_waiting]
    children = [runner for runner in waiters if runner.is_child]
    if children and all(map(_is_awaiting_child, holders)):
        # The newest child is admitted, so that the descendants of an admitted child precede its siblings.
        return max(children, key=lambda runner: (runner.memory.reservation.byte_count > 0, runner.id))
    free_bytes = budget.capacity * _MAX_OVERCOMMIT_FACTOR - budget.used_bytes
    return min(
        (runner for runner in waiters if runner.memory.reservation.missing_bytes <= free_bytes),
        key=lambda runner: (-runner.priority, runner.memory.waiting_since),
        default=None,
    )


def _is_awaiting_child(runner: ExecutionRunner) -> bool:
    history = runner.call_history
    return any(history.entries[id].kind == "child" for id in history.unsettled_ids)

"""Decides when an execution leaves memory."""

import math
from typing import assert_never

from recibo_contracts.errors import UsageError
from recibo_orchestrator.concurrency.non_durable_work import has_non_durable_work
from recibo_orchestrator.execution.runner import ExecutionRunner
from recibo_orchestrator.state.call_history import CallEntry
from recibo_platform.config.settings import Settings

MIN_IDLE_SECONDS = 1.0
"""An execution stays in memory this long, so that a prompt answer finds it there and its spans are exported first."""
EARLY_EVICTION_THRESHOLD = 64
"""With more resident executions than this, one with a long wait is evicted early, so a burst uses little memory."""
_EARLY_EVICTION_IDLE_SECONDS = 0.05
BUSY_GRACE_MULTIPLIER = 12
"""Multiplies `guard_grace` for a task that is still running, because it may yet request its recorded effect."""


def compute_check_interval(resident_count: int) -> float:
    """Return the seconds between two eviction checks of all executions."""
    return min(max(_EARLY_EVICTION_IDLE_SECONDS, resident_count / 10_000), 0.5)


def is_waiting_durably(runner: ExecutionRunner, now: float) -> bool:
    """Return whether the execution has replayed its recorded calls, and runs no code until it gets a new result."""
    return (
        not runner.is_closed
        and now - runner.last_active_at >= _EARLY_EVICTION_IDLE_SECONDS
        and runner.tasks.is_idle
        and not runner.call_history.list_unreplayed_calls()
        and not has_non_durable_work(runner.tasks)
    )


def is_blocked_on_call(runner: ExecutionRunner, now: float) -> bool:
    """Return whether the execution has waited for a call for so long that it would be parked if it could be."""
    return (
        not runner.is_closed
        and now - runner.last_active_at >= 2 * MIN_IDLE_SECONDS
        and bool(runner.call_history.unsettled_ids)
        and not runner.memory.reservation.is_waiting
    )


def evict_if_idle(
    runner: ExecutionRunner, now: float, settings: Settings, resident_count: int, *, is_forced: bool = False
) -> None:
    """Park an execution that only waits, or stop one whose replay has diverged.

    With `is_forced`, as at `max_resident`, neither non-durable work nor an unstored value prevents the park.
    """
    idle_seconds = now - runner.last_active_at
    is_early = resident_count > EARLY_EVICTION_THRESHOLD or _is_interrupting_run(runner)
    min_idle_seconds = _EARLY_EVICTION_IDLE_SECONDS if is_early else MIN_IDLE_SECONDS
    if runner.is_closed or idle_seconds < min_idle_seconds:
        return
    if runner.timeouts.has_expired_timer or runner.timeouts.start_missing_timers():
        return
    is_idle, history, withdrawals = runner.tasks.is_idle, runner.call_history, runner.withdrawals
    busy_grace_seconds = settings.guard_grace * BUSY_GRACE_MULTIPLIER
    if request := next((task.blocked_requests[0] for task in runner.tasks if task.blocked_requests), None):
        if idle_seconds >= (settings.guard_grace if is_idle else busy_grace_seconds) and history.unreplayed_effects:
            runner.stop_for_attention(history.build_blocked_effect_attention(request.name, request.input))
        return
    if not is_idle:
        return
    if withdrawn_entries := withdrawals.list_awaited_withdrawn_calls():
        # Non-durable work may have cancelled these awaits in the earlier run, and a park would interrupt that work.
        if not withdrawals.stop_if_applied() and idle_seconds >= busy_grace_seconds:
            withdrawals.stop_for_awaited_withdrawn_calls(withdrawn_entries)
        return
    awaited_entries = [waiter.entry for waiter in withdrawals.iterate_open_waiters()]
    if not awaited_entries or _keep_for_idle_timeout(runner, idle_seconds, settings):
        return
    is_forced |= resident_count >= settings.max_resident and idle_seconds >= MIN_IDLE_SECONDS
    if (
        is_forced
        or runner.memory.reservation.is_blocking_others
        or idle_seconds >= settings.park_after
        or all(_is_long_wait(entry, settings) for entry in awaited_entries)
    ):
        if attention := history.detect_replaced_call(awaited_entries):
            runner.stop_for_attention(attention)
        elif not withdrawals.stop_if_applied() and (
            is_forced or not (runner.has_unstored_value or has_non_durable_work(runner.tasks))
        ):
            runner.stop("parked")


def _is_interrupting_run(runner: ExecutionRunner) -> bool:
    """Return whether a run of the Agent Server API has asked a person. Its client gets the interrupt at the park."""
    history = runner.call_history
    return runner.is_agent_server_run and any(
        history.entries[id].policy.roles and not history.entries[id].is_from_earlier_run for id in history.unsettled_ids
    )


def _is_long_wait(entry: CallEntry, settings: Settings) -> bool:
    """Return whether `entry` waits for a person, a signal, or a timer that is longer than `park_after`."""
    match entry.kind:
        case "timer":
            return (entry.policy.expires or 0) > settings.park_after
        case "signal":
            return True
        case "delegation" | "effect" | "question" | "record" | "child":
            return bool(entry.policy.roles)
        case _:
            assert_never(entry.kind)


def _keep_for_idle_timeout(runner: ExecutionRunner, idle_seconds: float, settings: Settings) -> bool:
    """Return True if a park would reset a node's `idle_timeout`. Fail the execution if that node has a long wait."""
    must_stay = False
    for waiter in runner.withdrawals.iterate_open_waiters():
        if task := next((task for task in waiter.graph_task.iterate_ancestors() if task.has_idle_timeout), None):
            if _is_long_wait(waiter.entry, settings):
                message = (
                    f"The node '{task.node}' has an idle_timeout, which can't span its wait for "
                    f"'{waiter.entry.name}'. Use run_timeout, or the call's own `timeout` or `expires`."
                )
                runner.fail(UsageError(message))
                return True
            must_stay = math.isfinite(idle_seconds)  # The test kit parks at every call, with an infinite idle time.
    return must_stay

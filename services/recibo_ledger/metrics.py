"""Prometheus metrics. Every replica reports the same gauges, which it reads from PostgreSQL at each scrape."""

from collections.abc import Iterable
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.messages import Notification
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls.call_service import StoredCall
from recibo_platform.engine.read_models import ReadModels
from recibo_platform.engine.schedules import SkippedFirings, SkipReason

_QUEUED_CALLS = Gauge("recibo_calls_waiting", "Calls queued for a worker.", ["capability"])
_RUNNING_CALLS = Gauge("recibo_calls_running", "Calls running on a worker.", ["capability"])
_OLDEST_WAIT = Gauge(
    "recibo_oldest_waiting_call_seconds", "Wait time of the oldest queued call, in seconds.", ["capability"]
)
_IN_DOUBT_CALLS = Gauge("recibo_calls_in_doubt", "Effects with an unknown outcome.", ["capability"])
_WORKERS = Gauge("recibo_workers", "Workers with an unexpired lease.", ["capability"])
_STALLED_WORKERS = Gauge("recibo_workers_stalled", "Workers whose event loop is stalled.", ["capability"])
_OVERDUE_HANDLERS = Gauge("recibo_handlers_overdue", "Handlers that still run after their timeout.", ["capability"])
_RUNNABLE_EXECUTIONS = Gauge("recibo_executions_runnable", "Executions queued for an orchestrator.", ["flow"])
_ORCHESTRATORS = Gauge("recibo_orchestrators", "Orchestrators that run the flow's latest graph.", ["flow"])
_UNDELIVERED_EVENTS = Gauge("recibo_events_undelivered", "Events not yet delivered to the sink.", ["sink"])
_EXECUTIONS_NEEDING_ATTENTION = Gauge("recibo_executions_needing_attention", "Executions that require operator action.")
_OPEN_QUESTIONS = Gauge("recibo_questions_open", "Unanswered approvals and questions.")
_DEAD_LETTERS = Gauge("recibo_messages_set_aside", "Cumulative count of invalid or rejected (dead-lettered) messages.")
_AUDIT_DELAY = Gauge("recibo_audit_delay_seconds", "Age of the oldest entry that no signed tree head covers.")
_CALL_DURATION = Histogram(
    "recibo_call_seconds",
    "Seconds from when a call first became claimable, or was approved, until it completed or failed.",
    ["capability", "state"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600),
)
_RETRIES = Counter("recibo_call_retries", "Call attempts that follow a failed attempt.", ["capability"])
_FAILURES = Counter("recibo_attempt_failures", "Attempts that ended without a result.", ["capability", "category"])
_SKIPPED_FIRINGS = Counter(
    "recibo_schedule_firings_skipped", "Schedule firings that started no execution.", ["schedule", "reason"]
)


def initialize_series(workspace: Workspace) -> None:
    """Create each series at zero, because `rate()` misses the first increment of a series that did not exist."""
    for name in workspace.workers:
        _RETRIES.labels(name)
        for state in ("completed", "failed"):
            _CALL_DURATION.labels(name, state)
        for category in ("handler_error", "timeout", "worker_lost"):
            _FAILURES.labels(name, category)
    for name in workspace.schedules:
        for reason in get_args(SkipReason):
            _SKIPPED_FIRINGS.labels(name, reason)


def count_skipped_firings(skipped: SkippedFirings) -> None:
    _SKIPPED_FIRINGS.labels(skipped.schedule, skipped.reason).inc(skipped.firing_count)


def record_call_metrics(calls: Iterable[StoredCall]) -> None:
    for call in calls:
        receipt = call.receipt
        for event, detail in call.events if call.saved_row and KIND_TRAITS[receipt.kind].runs_on_worker else ():
            if event in ("call.completed", "call.failed") and (receipt.decision or not receipt.needs_approval):
                started_at = receipt.decision.at if receipt.decision else receipt.reopened_at or call.row.opened_at
                _CALL_DURATION.labels(receipt.name, receipt.state).observe(call.now - started_at)
            elif event == "call.started" and not detail["lookup"] and _is_retry(receipt):
                _RETRIES.labels(receipt.name).inc()
            elif event == "call.attempt_ended" and detail["outcome"] not in ("deferred", "not_found"):
                category = next(attempt.category for attempt in reversed(receipt.attempts) if attempt.category)
                _FAILURES.labels(receipt.name, category).inc()


def record_direct_durations(notification: Notification, workspace: Workspace) -> None:
    """Count the calls whose result an orchestrator recorded, so that the ledger's metrics cover every call."""
    for name, durations in notification.call_durations.items():
        if name in workspace.workers:
            histogram = _CALL_DURATION.labels(name, "completed")
            for seconds in durations:
                histogram.observe(seconds)


def _is_retry(receipt: Receipt) -> bool:
    """Return whether the latest attempt follows a failed attempt, as opposed to a deferred one."""
    earlier_attempts = [attempt for attempt in receipt.attempts[:-1] if not attempt.lookup]
    return bool(earlier_attempts) and earlier_attempts[-1].outcome != "deferred"


async def update_gauges(database: Database, workspace: Workspace) -> None:
    for load in await queries.health.list_capability_loads(database, names=list(workspace.workers)):
        _QUEUED_CALLS.labels(load.name).set(load.queued)
        _RUNNING_CALLS.labels(load.name).set(load.running)
        _OLDEST_WAIT.labels(load.name).set(load.oldest)
        _IN_DOUBT_CALLS.labels(load.name).set(load.in_doubt)
        _WORKERS.labels(load.name).set(load.workers)
        _STALLED_WORKERS.labels(load.name).set(load.stalled_workers)
        _OVERDUE_HANDLERS.labels(load.name).set(load.overdue)
    for flow in await queries.health.list_flow_loads(database, names=list(workspace.flows)):
        _RUNNABLE_EXECUTIONS.labels(flow.name).set(flow.runnable_count)
        _ORCHESTRATORS.labels(flow.name).set(flow.orchestrator_count)
    for sink in await queries.sinks.list_sink_statuses(database):
        _UNDELIVERED_EVENTS.labels(sink.name).set(sink.waiting)
    _AUDIT_DELAY.set((await queries.audit.get_audit_backlog(database))[0].oldest_seconds)
    (totals,) = await queries.health.get_totals(database)
    _OPEN_QUESTIONS.set(totals.question_count)
    _DEAD_LETTERS.set(totals.dead_letter_count)
    _EXECUTIONS_NEEDING_ATTENTION.set(await ReadModels(database, None).count_needing_attention())

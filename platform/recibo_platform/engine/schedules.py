"""Stores the workspace's schedules, and starts their executions when they are due."""

import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.config.cron import get_next_fire_time
from recibo_contracts.config.workspace import Schedule, Workspace
from recibo_contracts.errors import Conflict, Failure, NotFound
from recibo_contracts.ids import generate_execution_id, suggest_name
from recibo_contracts.reserved_labels import SCHEDULE_LABEL, SCHEDULED_FOR_LABEL
from recibo_platform.audit.actions import record_action
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.database.query import Session
from recibo_platform.database.row_locks import RowLocked
from recibo_platform.engine.executions.execution_service import (
    FIRST_TURN_COLUMNS,
    ExecutionRequest,
    ExecutionService,
    export_start_span,
)
from recibo_platform.engine.executions.timeline import record_event
from recibo_platform.observability import tracing
from recibo_platform.observability.logging import log

SkipReason = Literal["overlap", "missed", "restore"]
_MAX_COUNTED_FIRINGS = 10_000
"""Bounds the time spent counting the firings of a long outage."""
_SKIP_MESSAGES: dict[SkipReason, str] = {
    "overlap": "The schedule's previous execution had not ended.",
    "missed": "The firings were due during an outage or a wait, and one execution replaces them.",
    "restore": "The database was restored from a backup, and the firings may have run before that.",
}


class SkippedFirings(NamedTuple):
    schedule: str
    reason: SkipReason
    firing_count: int


async def save_schedules(session: Session, workspace: Workspace) -> None:
    """Replace the stored schedules with those of `workspace`."""
    (clock,) = await queries.schedules.get_current_time(session)
    await queries.schedules.remove_undeclared_schedules(session, names=list(workspace.schedules))
    for name, schedule in workspace.schedules.items():
        await queries.schedules.register_schedule(
            session, name=name, schedule=schedule.model_dump_json(), next_at=_get_next_firing(schedule, clock.now)
        )


class ScheduleService:
    def __init__(self, database: Database, executions: ExecutionService) -> None:
        self._database = database
        self._executions = executions

    async def list_schedules(self) -> list[http.ScheduleStatus]:
        return [
            http.ScheduleStatus(
                **Schedule.model_validate_json(row.schedule).model_dump(),
                name=row.name,
                paused=row.paused,
                next_at=None if row.paused else row.next_at and row.next_at.astimezone(UTC),
                last_execution_id=row.last_execution,
                skipped_count=row.skipped_count,
                last_skipped_at=row.last_skipped_at and row.last_skipped_at.astimezone(UTC),
            )
            for row in await queries.schedules.list_schedules(self._database)
        ]

    async def set_paused(self, name: str, paused: bool, principal: Principal) -> http.ScheduleStatus:
        """Pause or resume the schedule `name`, or raise `NotFound`. Firings during a pause are dropped."""
        rows = {row.name: row for row in await queries.schedules.list_schedules(self._database)}
        if name not in rows:
            raise NotFound(f"There is no schedule '{name}'. {suggest_name(name, rows)}")
        next_at = _get_next_firing(Schedule.model_validate_json(rows[name].schedule), rows[name].now)
        async with self._database.transaction() as session:
            await queries.schedules.set_schedule_paused(session, name=name, paused=paused, next_at=next_at)
            await record_action(session, "pause" if paused else "resume", principal, f"schedule:{name}")
        return next(status for status in await self.list_schedules() if status.name == name)

    async def fire_due_schedules(self, on_skip: Callable[[SkippedFirings], None]) -> None:
        """Start the executions that are due. `on_skip` is called after skipped firings are committed."""
        for row in await queries.schedules.list_schedules(self._database):
            if row.next_at and not row.paused and row.next_at.timestamp() <= row.now:
                with contextlib.suppress(RowLocked):  # The schedule stays due.
                    await self._fire_schedule(row.name, on_skip)

    async def _fire_schedule(self, name: str, on_skip: Callable[[SkippedFirings], None]) -> None:
        """Start an execution and advance the schedule in one transaction. One execution replaces all missed firings."""
        async with self._database.transaction() as session:
            rows = await queries.schedules.lock_due_schedule(session, name=name)
            if not rows:
                return
            due, schedule, request = rows[0], Schedule.model_validate_json(rows[0].schedule), None
            must_wait = due.running_execution and schedule.overlap in ("wait", "cancel")
            skipped = SkippedFirings(name, "missed", 0)
            if not must_wait:
                due_count = _count_firings(schedule, due.due_at, due.now)
                if due.is_before_restore or (due.running_execution and schedule.overlap == "skip"):
                    skipped = SkippedFirings(name, "restore" if due.is_before_restore else "overlap", due_count)
                    execution_id = due.last_execution or await self._insert_cancelled(
                        session, name, schedule, due.due_at
                    )
                else:
                    await self._executions.insert_executions(
                        session, [request := _build_request(name, schedule, due.due_at)], FIRST_TURN_COLUMNS
                    )
                    skipped, execution_id = SkippedFirings(name, "missed", due_count - 1), request.id
                if skipped.firing_count:
                    await record_event(
                        session, execution_id, "schedule.skipped", _describe_skip(skipped, schedule, due.due_at)
                    )
                await queries.schedules.advance_schedule(
                    session,
                    name=name,
                    next_at=_get_next_firing(schedule, due.now),
                    execution_id=execution_id,
                    skipped_count=skipped.firing_count,
                )
        if skipped.firing_count:
            log.info("schedule skipped", schedule=name, reason=skipped.reason, count=skipped.firing_count)
            on_skip(skipped)
        if request:
            export_start_span(request, None, time.time())
            await self._executions.notify_started([request])
        elif due.running_execution and schedule.overlap == "cancel":
            cause = Failure(category="cancelled", message=f"The schedule '{name}' was due again.")
            try:
                await self._executions.cancel_execution(
                    due.running_execution, Principal(name=f"schedule:{name}", roles=()), cause
                )
            except Conflict:
                log.info("the schedule's last execution ended before it was cancelled", schedule=name)
            await self._fire_schedule(name, on_skip)

    async def _insert_cancelled(self, session: Session, name: str, schedule: Schedule, fire_at: float) -> str:
        """Insert a cancelled execution and return its id, for the skip event of a schedule with no execution yet."""
        await self._executions.insert_executions(
            session, [request := _build_request(name, schedule, fire_at)], FIRST_TURN_COLUMNS
        )
        error = Failure(category="cancelled", message=f"The firing of the schedule '{name}' was skipped.")
        await queries.executions.cancel_execution(session, id=request.id, error=error.model_dump_json())
        await record_event(
            session, request.id, "execution.cancelled", {"by": request.requested_by, "message": error.message}
        )
        return request.id


def _count_firings(schedule: Schedule, first_at: float, last_at: float) -> int:
    """Count the firings from `first_at` to `last_at`, both inclusive."""
    firing_count, fire_at = 1, _get_next_firing(schedule, first_at)
    while fire_at is not None and fire_at <= last_at and firing_count < _MAX_COUNTED_FIRINGS:
        firing_count, fire_at = firing_count + 1, _get_next_firing(schedule, fire_at)
    return firing_count


def _describe_skip(skipped: SkippedFirings, schedule: Schedule, due_at: float) -> dict[str, Any]:
    first_skipped_at = (_get_next_firing(schedule, due_at) if skipped.reason == "missed" else None) or due_at
    return {
        "schedule": skipped.schedule,
        "reason": skipped.reason,
        "count": skipped.firing_count,
        "scheduled_for": datetime.fromtimestamp(first_skipped_at, UTC).isoformat(),
        "message": _SKIP_MESSAGES[skipped.reason],
    }


def _get_next_firing(schedule: Schedule, after: float) -> float | None:
    return get_next_fire_time(schedule.cron, schedule.timezone, after)


def _build_request(name: str, schedule: Schedule, fire_at: float) -> ExecutionRequest:
    labels = schedule.labels | {
        SCHEDULE_LABEL: name,
        SCHEDULED_FOR_LABEL: datetime.fromtimestamp(fire_at, UTC).isoformat(),
    }
    requested_by, trace = f"schedule:{name}", tracing.start_trace(None)
    input = to_json(schedule.input)
    return ExecutionRequest(
        generate_execution_id(),
        schedule.flow,
        None,
        input,
        labels,
        requested_by,
        None,
        None,
        trace,
        schedule.priority,
        tenant=schedule.tenant,
    )

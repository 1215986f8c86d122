"""Reads summaries: an execution's input, call groups and latest events, and a capability's statistics."""

import itertools
import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic_core import from_json

from recibo_contracts.errors import NotFound
from recibo_contracts.events import Event, EventType
from recibo_contracts.http import summaries
from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.database.query import Session
from recibo_platform.engine.read_models import ReadModels, build_event

MAX_PERIODS = 60
MAX_EVENT_NUMBER = 2**31 - 1
_APPROVAL_EVENT_TYPES: tuple[EventType, ...] = ("question.voted", "question.answered", "call.reopened")
_MAX_APPROVAL_EVENTS = 100


class SummaryReader:
    def __init__(self, database: Session, read_models: ReadModels) -> None:
        self._database = database
        self._read_models = read_models

    async def get_encoded_input(self, execution_id: str) -> bytes:
        """Return the execution's input as the stored JSON."""
        rows = await queries.orchestrator.get_execution_input(self._database, id=execution_id)
        if not rows:
            raise NotFound(f"There is no execution {execution_id}.")
        return rows[0].input

    async def list_call_groups(self, execution_id: str) -> list[summaries.CallGroup]:
        return [
            summaries.CallGroup(
                node=row.node,
                kind=row.kind,
                name=row.name,
                state=row.state,
                count=row.call_count,
                first=tuple(row.first_ids),
                tokens=row.tokens,
                usd=row.usd,
            )
            for row in await queries.overviews.list_call_groups(self._database, id=execution_id)
        ]

    async def list_latest_events(
        self,
        execution_id: str,
        types: Sequence[EventType] | None,
        limit: int,
        *,
        call_id: str | None = None,
        after_number: int = 0,
        before_number: int = MAX_EVENT_NUMBER,
    ) -> list[Event]:
        """Return up to `limit` matching events, newest first."""
        rows = await queries.overviews.list_latest_events(
            self._database,
            id=execution_id,
            types=None if types is None else list(types),
            call_id=call_id,
            after=after_number,
            before=before_number,
            limit=limit,
        )
        return [build_event(row) for row in rows]

    async def find_open_question(self, question_id: str, scope: AccessScope) -> summaries.QuestionInFull | None:
        """Return the question with its vote history, or None if it is not open or `scope` excludes it."""
        question = await self._read_models.get_question(question_id, scope)
        origins = await queries.overviews.get_call_origin(self._database, id=question_id)
        if not (question and origins):
            return None
        history = await self.list_latest_events(
            get_execution_id(question_id),
            _APPROVAL_EVENT_TYPES,
            _MAX_APPROVAL_EVENTS,
            call_id=question_id,
            after_number=origins[0].number,
        )
        return summaries.QuestionInFull(
            **dict(question),
            requested_input=from_json(origins[0].requested or "null"),
            evidence=from_json(origins[0].evidence or "null"),
            labels=from_json(origins[0].labels),
            history=tuple(reversed(history)),
        )

    async def get_capability_schemas(self, name: str) -> summaries.Schemas:
        rows = await queries.overviews.get_capability_schemas(self._database, name=name)
        if not rows:
            raise NotFound(f"No worker has served '{name}' yet. Start one: recibo serve worker {name}")
        return summaries.Schemas(input_schema=json.loads(rows[0].input), output_schema=json.loads(rows[0].output))

    async def get_capability_history(self, name: str, minutes: int) -> summaries.History:
        period_minutes = math.ceil(minutes / MAX_PERIODS)
        rows = await queries.overviews.list_history(
            self._database, name=name, minutes=period_minutes, periods=math.ceil(minutes / period_minutes)
        )
        periods = tuple(
            _build_period(started_at, {row.measure: row.value or 0 for row in period_rows if row.measure})
            for started_at, period_rows in itertools.groupby(rows, lambda row: row.at)
        )
        return summaries.History(period_seconds=period_minutes * 60, periods=periods)


def _build_period(started_at: datetime, measures: dict[str, float]) -> summaries.Period:
    counts = {
        name: round(measures.get(name, 0)) for name in ("completed", "failed", "failed_attempts", "queued", "workers")
    }
    ended_count = counts["completed"] + counts["failed"]
    buckets = {float(name.split()[1]): count for name, count in measures.items() if name.startswith("within ")}
    p95_seconds = min((bound for bound, count in buckets.items() if count >= 0.95 * ended_count), default=math.inf)
    return summaries.Period(
        at=started_at.astimezone(UTC),
        mean_seconds=measures.get("seconds", 0) / ended_count if ended_count else None,
        p95_seconds=p95_seconds if math.isfinite(p95_seconds) else None,
        min_workers=round(measures["min_workers"]) if "min_workers" in measures else None,
        **counts,
    )

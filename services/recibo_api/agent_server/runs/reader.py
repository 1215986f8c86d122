"""Reads the runs of a thread. Callers resolve the thread first."""

from dataclasses import dataclass
from typing import Any

from recibo_api.agent_server.checkpoints.values import get_thread_values
from recibo_api.agent_server.run_ids import build_missing_run_error, parse_run_id
from recibo_api.agent_server.runs.models import Run, RunDetails, RunError
from recibo_api.dependencies import ApiDependencies
from recibo_contracts.assistant_ids import compute_default_assistant_id
from recibo_contracts.errors import Failure
from recibo_contracts.http import Attention
from recibo_platform.database import queries
from recibo_platform.database.queries.runs import RunRow


@dataclass(frozen=True, slots=True)
class RunReader:
    dependencies: ApiDependencies
    thread_id: str
    conversation_id: str

    async def get_run(self, run_id: str) -> Run:
        execution_id, segment = parse_run_id(run_id)
        if runs := await self._fetch_runs(execution_id=execution_id, segment=segment):
            return runs[0]
        raise build_missing_run_error(run_id)

    async def list_runs(self, status: str | None = None, offset: int = 0, limit: int = 1) -> list[Run]:
        """Return the newest run first."""
        return await self._fetch_runs(status=status, is_descending=True, offset=offset, limit=limit)

    async def find_next_run(self, run_id: str | None) -> Run | None:
        """Return the run that follows `run_id`, or else the thread's first run."""
        execution_id, segment = parse_run_id(run_id) if run_id else ("", 0)
        return next(iter(await self._fetch_runs(after=(execution_id, segment))), None)

    async def read_values(self, run: Run) -> Any:
        """Return the output of a successful run, or else the state that its execution has reached."""
        if run.status == "success":
            return (await self.dependencies.execution_reader.get_execution(run.execution_id)).output
        return await get_thread_values(self.dependencies, self.conversation_id, run.execution_id)

    async def _fetch_runs(
        self,
        *,
        execution_id: str | None = None,
        segment: int | None = None,
        status: str | None = None,
        after: tuple[str, int] = ("", 0),
        is_descending: bool = False,
        offset: int = 0,
        limit: int = 1,
    ) -> list[Run]:
        rows = await queries.runs.list_runs(
            self.dependencies.database,
            conversation_id=self.conversation_id,
            execution_id=execution_id,
            segment=segment,
            status=status,
            after_execution_id=after[0],
            after_segment=after[1],
            is_descending=is_descending,
            offset=offset,
            limit=limit,
        )
        return [self._build_run(row) for row in rows]

    def _build_run(self, row: RunRow) -> Run:
        is_latest = row.last_event is None
        return Run(
            thread_id=self.thread_id,
            conversation_id=self.conversation_id,
            execution_id=row.execution_id,
            segment=row.segment,
            details=RunDetails.model_validate_json(row.details)
            if row.details
            else RunDetails(assistant_id=compute_default_assistant_id(row.flow)),
            created_at=row.created_at,
            updated_at=row.updated_at,
            status=row.status,
            error=_parse_error(row) if is_latest else None,
            is_waiting=is_latest and row.status == "interrupted" and row.execution_status == "running",
            first_event=row.first_event,
            last_event=row.last_event,
            has_started=row.has_started,
            is_resident=row.is_resident,
            resumed_attempts=tuple(row.resumed_attempts or ()),
        )


def describe_attention(attention_json: str) -> str:
    attention = Attention.model_validate_json(attention_json)
    return f"{attention.message} {attention.next_step}"


def _parse_error(row: RunRow) -> RunError | None:
    if row.error:
        failure = Failure.model_validate_json(row.error)
        return RunError(failure.category, failure.message)
    if row.attention and row.status == "error":
        return RunError("needs_attention", describe_attention(row.attention))
    return None

"""Locks an execution before a change, and appends the change's event to its timeline."""

from typing import Any

from pydantic_core import to_json

from recibo_contracts.errors import NotFound
from recibo_contracts.events import EventType
from recibo_platform.database import queries
from recibo_platform.database.query import Session


async def lock_execution(session: Session, execution_id: str) -> queries.executions.LockedExecutionRow:
    """Lock an execution and return its state, or raise `NotFound`."""
    return _require_execution(await queries.executions.lock_execution(session, id=execution_id), execution_id)


async def lock_with_version(session: Session, execution_id: str) -> queries.versions.ExecutionVersionRow:
    """Lock an execution and return its graph version, or raise `NotFound`."""
    return _require_execution(await queries.versions.lock_execution_version(session, id=execution_id), execution_id)


def _require_execution[Row](rows: list[Row], execution_id: str) -> Row:
    if not rows:
        raise NotFound(f"There is no execution {execution_id}.")
    return rows[0]


async def record_event(session: Session, execution_id: str, event: EventType, detail: dict[str, Any]) -> None:
    await queries.executions.insert_event(session, id=execution_id, type=event, detail=to_json(detail).decode())

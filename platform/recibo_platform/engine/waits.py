"""Finds the executions that wait for a capability, and describes what executions wait for."""

from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import UTC

from recibo_contracts import http
from recibo_contracts.http.waits import Wait
from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.query import Session

_MAX_BATCH_SIZE = 4000
_ID_UPPER_BOUND = "g"


async def iterate_waiting_execution_ids(
    session: Session, capability: str, cursor: str | None, batch_size: int
) -> AsyncIterator[list[str]]:
    """Yield growing batches of the executions below `cursor` that wait for `capability`, newest first."""
    before = cursor or _ID_UPPER_BOUND
    while rows := await queries.waits.list_waiting_call_ids(session, name=capability, before=before, limit=batch_size):
        execution_ids = list(dict.fromkeys(get_execution_id(row.id) for row in rows))
        yield execution_ids
        before, batch_size = execution_ids[-1], min(4 * batch_size, _MAX_BATCH_SIZE)


async def add_waits(session: Session, page: http.Page[http.Execution]) -> http.Page[http.Execution]:
    """Return `page` with the `waits` of its unfinished executions, and of those whose undo is running."""
    execution_ids = [item.execution_id for item in page.items if not item.ended_at or item.undo == "running"]
    if not execution_ids:
        return page
    waits: dict[str, list[Wait]] = defaultdict(list)
    for row in await queries.waits.list_waits(session, execution_ids=execution_ids):
        until = row.until and row.until.astimezone(UTC)
        waits[row.execution_id].append(
            Wait(name=row.name, reason=row.reason, since=row.since.astimezone(UTC), until=until)
        )
    items = [item.model_copy(update={"waits": tuple(waits[item.execution_id])}) for item in page.items]
    return http.Page(items=items, next=page.next)

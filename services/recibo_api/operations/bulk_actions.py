"""Applies an action to many executions, one page at a time."""

import asyncio
from collections.abc import Awaitable, Callable

from recibo_contracts import http
from recibo_contracts.errors import Conflict, InvalidPayload, NotFound
from recibo_platform.database.access_scope import AccessScope
from recibo_platform.engine.read_models import ReadModels

PAGE_SIZE = 200
_MAX_CONCURRENCY = 4

type BulkAction = Callable[[str], Awaitable[None]]


async def apply_to_executions(ids: list[str], action: BulkAction) -> list[http.Handled]:
    """Apply `action` to each execution. A rejection is recorded in that execution's result and stops no other."""
    semaphore = asyncio.Semaphore(_MAX_CONCURRENCY)

    async def apply_action(id: str) -> http.Handled:
        async with semaphore:
            try:
                await action(id)
            except (Conflict, NotFound, InvalidPayload) as error:
                return http.Handled(execution_id=id, refused=str(error))
        return http.Handled(execution_id=id)

    return list(await asyncio.gather(*map(apply_action, ids)))


async def apply_to_page(
    read_models: ReadModels, scope: AccessScope, body: http.Bulk, conditions: tuple[str, ...], action: BulkAction
) -> http.Page[http.Handled]:
    page = await read_models.list_executions(body.where, body.cursor, PAGE_SIZE, scope, conditions)
    ids = [item.execution_id for item in page.items]
    results = [http.Handled(execution_id=id) for id in ids] if body.dry_run else await apply_to_executions(ids, action)
    return http.Page(items=results, next=page.next)

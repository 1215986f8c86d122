"""Keeps the terms of calls and the cost totals up to date. No execution waits for this work."""

from pydantic_core import to_json

from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.search.call_terms import iterate_queued_terms

INTERVAL_SECONDS = 1
_COST_BATCH_SIZE = 200


async def index_queued_calls(database: Session) -> None:
    async for batch in iterate_queued_terms(database):
        queue_rows = [{"call_id": row.call_id, "id": queue_id} for row, _ in batch for queue_id in row.queue_ids]
        term_rows = [{"call_id": row.call_id, "term": term} for row, terms in batch for term in terms]
        await queries.call_search.save_call_terms(
            database, queue_rows=to_json(queue_rows).decode(), terms=to_json(term_rows).decode()
        )


async def add_queued_costs(database: Session) -> None:
    request_count = _COST_BATCH_SIZE
    while request_count == _COST_BATCH_SIZE:
        ((request_count,),) = await queries.costs.add_queued_costs(database, limit=_COST_BATCH_SIZE)


async def remove_search_data(transaction: Session, execution_ids: list[str]) -> None:
    """Remove the terms and the costs of executions, before `transaction` deletes the executions.

    Each second statement needs a snapshot that follows the wait of the first, so the statements can't be combined.
    """
    await queries.call_search.delete_queued_terms(transaction, execution_ids=execution_ids)
    await queries.call_search.delete_call_terms(transaction, execution_ids=execution_ids)
    if await queries.costs.lock_cost_totals(transaction, execution_ids=execution_ids):
        await queries.costs.subtract_execution_costs(transaction, execution_ids=execution_ids)

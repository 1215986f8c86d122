"""Serializes the forks and retries of executions that are related through parents and forks.

Whether such an action is safe depends on the execution's ancestors, descendants and forks, which are in other
conversations. The lock is taken before any conversation's lock.
"""

from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.query import Session


async def lock_lineage(session: Session, execution_id: str) -> queries.executions.ExecutionLinksRow | None:
    """Lock the execution's lineage until the end of the transaction. Return its links, or None if it isn't stored."""
    rows = own_rows = await queries.executions.get_execution_links(session, id=execution_id)
    root_id = execution_id
    # `parent` and `origin` never change, so the path to the root can be read before the lock is held.
    while rows and (predecessor_id := rows[0].parent or rows[0].origin):
        root_id = get_execution_id(predecessor_id)
        rows = await queries.executions.get_execution_links(session, id=root_id)
    await queries.locks.lock_lineage(session, root_id=root_id)
    return own_rows[0] if own_rows else None

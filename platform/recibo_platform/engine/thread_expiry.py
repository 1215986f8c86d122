"""Deletes the threads whose time to live has passed.

A thread's creator chooses its time to live, so that must not destroy what an operator needs. The thread is deleted for
its clients, but its executions are removed only by the rules of retention.
"""

from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.retention import BATCH_SIZE, remove_expired_conversations

# Retention applies its rules for any positive period. A period of zero means erasure, which also deletes Store items.
_MIN_RETENTION_SECONDS = 0.001


async def expire_threads(database: Database, has_retention: bool) -> None:
    """Delete the expired threads, and remove their executions unless they have an effect or `has_retention` is true."""
    while due_threads := await queries.thread_ttls.list_due_threads(database, limit=BATCH_SIZE):
        conversation_ids = [row.conversation_id for row in due_threads]
        async with database.transaction() as session:
            await queries.removal.lock_conversations(session, conversation_ids=conversation_ids)
            expired = await queries.thread_ttls.expire_threads(session, conversation_ids=conversation_ids)
            retained_ids = [row.conversation_id for row in expired if has_retention or row.has_effects]
            await queries.thread_ttls.delete_thread_ttls(session, conversation_ids=retained_ids)
        removable_ids = {row.conversation_id for row in expired}.difference(retained_ids)
        await remove_expired_conversations(database, removable_ids, _MIN_RETENTION_SECONDS)


async def delete_unused_threads(database: Database, ttl_seconds: float) -> None:
    """Delete the threads that have had no execution for `ttl_seconds`. Retention finds only those that have one."""
    while await queries.thread_ttls.delete_unused_threads(database, ttl_seconds=ttl_seconds, limit=BATCH_SIZE):
        pass

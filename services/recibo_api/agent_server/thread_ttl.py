"""A thread's own time to live."""

from typing import Any

from recibo_api.agent_server.routing import RequestBody
from recibo_platform.config.project_storage import TtlMinutes, TtlStrategy
from recibo_platform.database import queries
from recibo_platform.database.query import Session


class ThreadTtl(RequestBody):
    ttl: TtlMinutes
    strategy: TtlStrategy = "delete"


async def set_thread_ttl(session: Session, conversation_id: str, ttl: ThreadTtl | None) -> None:
    """Store `ttl`, unless it is None. The thread must have a row in `recibo.threads`."""
    if ttl:
        await queries.thread_ttls.set_thread_ttl(
            session, conversation_id=conversation_id, ttl_minutes=ttl.ttl, expires=ttl.strategy == "delete"
        )


async def get_thread_ttl(session: Session, conversation_id: str) -> dict[str, Any] | None:
    """Return the thread's field `ttl`, or None if the thread has no time to live of its own."""
    for row in await queries.thread_ttls.get_thread_ttl(session, conversation_id=conversation_id):
        return {"ttl_minutes": row.ttl_minutes, "strategy": "delete" if row.expires else "keep_latest"}
    return None

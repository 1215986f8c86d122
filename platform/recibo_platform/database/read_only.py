"""Detects that PostgreSQL is read-only, and names the cause."""

import asyncio
import contextlib

from recibo_contracts.errors import Unavailable
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.observability.logging import log

_POLL_INTERVAL_SECONDS = 0.5


async def check_writable(session: Session) -> None:
    """Raise `Unavailable`, with the cause, if `session` can't write."""
    (mode,) = await queries.server_mode.get_server_mode(session)
    if mode.is_standby:
        raise Unavailable(
            "PostgreSQL is read-only, because the server is a standby. "
            "Promote it, or set RECIBO_POSTGRES_URL to the primary."
        )
    if mode.is_read_only:
        raise Unavailable(
            "PostgreSQL is read-only, because default_transaction_read_only is on for the server, the database or the "
            "role. Turn it off. A managed server may turn it on when its disk is full."
        )


async def wait_until_writable(session: Session, stop_event: asyncio.Event) -> bool:
    """Return True when `session` can write, or False if `stop_event` is set first. Log each new reason to wait."""
    logged_reason = None
    while not stop_event.is_set():
        try:
            await check_writable(session)
        except Unavailable as error:
            if str(error) != logged_reason:
                logged_reason = str(error)
                log.warning("waiting for a server", loop="start-up", reason=logged_reason)
        else:
            return True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop_event.wait(), _POLL_INTERVAL_SECONDS)
    return False

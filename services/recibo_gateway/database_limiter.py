"""Limits the gateway's concurrent PostgreSQL queries, so that a burst queues outside the connection pool."""

import asyncio
from collections.abc import Mapping
from typing import Any

from recibo_contracts.errors import Unavailable
from recibo_platform.database.query import Query, Session


class DatabaseLimiter:
    """A `Session` that runs at most `max_concurrency` queries at a time.

    The pool reports a long wait for a connection as an outage. Here a query waits for as long as the queries ahead of
    it succeed.
    """

    def __init__(self, database: Session, max_concurrency: int) -> None:
        self._database = database
        self._semaphore = asyncio.Semaphore(max_concurrency)
        self._last_outage: Unavailable | None = None

    async def fetch[Row](self, query: Query[..., Row], values: Mapping[str, Any]) -> list[Row]:
        previous_outage = self._last_outage
        async with self._semaphore:
            # Queued queries fail together. Otherwise each would detect the outage in turn, at seconds per query.
            if self._last_outage is not previous_outage:
                raise Unavailable(str(self._last_outage))
            try:
                return await self._database.fetch(query, values)
            except Unavailable as outage:
                self._last_outage = outage
                raise

"""Reserves memory for large payloads before they are read from the database."""

import contextlib
from collections.abc import Mapping
from typing import Any

from recibo_platform.database.query import Query, Session
from recibo_platform.payloads.read_listener import payload_read_listener
from recibo_platform.runtime.request_memory import MAX_UNBUDGETED_RESPONSE_BYTES, request_memory

_PAYLOAD_COPY_COUNT = 5
"""A read holds the driver's buffer and result, the blocks, their content and the payload."""


class PayloadReadLimitExceeded(Exception):
    def __init__(self, byte_count: int) -> None:
        self.byte_count = byte_count


def limit_payload_reads(max_bytes: int) -> contextlib.AbstractContextManager[object]:
    """Return a context in which a statement with larger payloads in total raises `PayloadReadLimitExceeded`."""

    def check_size(byte_count: int) -> None:
        if byte_count > max_bytes:
            raise PayloadReadLimitExceeded(byte_count)

    return payload_read_listener.set(check_size)


class BudgetedSession(Session):
    """A session for statements that only read. It repeats a statement after waiting, so a wait holds no connection."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def fetch[Row](self, query: Query[..., Row], values: Mapping[str, Any]) -> list[Row]:
        """Within `limit_payload_reads`, raise its error instead of waiting."""
        memory = request_memory.get()
        if memory is None or payload_read_listener.get():
            return await self._session.fetch(query, values)
        limit_bytes = MAX_UNBUDGETED_RESPONSE_BYTES
        while True:
            try:
                with limit_payload_reads(limit_bytes):
                    return await self._session.fetch(query, values)
            except PayloadReadLimitExceeded as error:
                limit_bytes = error.byte_count
            await memory.reserve_response(_PAYLOAD_COPY_COUNT * limit_bytes)

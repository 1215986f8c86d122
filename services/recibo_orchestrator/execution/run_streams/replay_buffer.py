"""Retains the latest messages of run streams in memory, and resends them to a reader that missed some.

NATS stores nothing, so no token is at rest outside this process. A reader reports a gap for what it can't get back.
"""

import time
from collections import deque
from typing import NamedTuple

from recibo_contracts import limits
from recibo_contracts.run_streams import ReplayRequest, StreamPosition, get_run_stream_subject
from recibo_platform.messaging.message_bus import MessageBus

RETENTION_SECONDS = 300
MAX_BUFFER_BYTES = 32 * limits.MIB
_ENTRY_OVERHEAD_BYTES = 300
_MAX_RESPONSE_BYTES = limits.MIB


class _Entry(NamedTuple):
    execution_id: str
    position: StreamPosition
    message: bytes
    expires_at: float


class ReplayBuffer:
    def __init__(self, bus: MessageBus) -> None:
        self._bus = bus
        self._entries: deque[_Entry] = deque()
        self._entries_by_execution: dict[str, deque[_Entry]] = {}
        self._size_bytes = 0

    async def publish_message(self, execution_id: str, position: StreamPosition, message: bytes) -> None:
        entry = _Entry(execution_id, position, message, time.monotonic() + RETENTION_SECONDS)
        self._entries.append(entry)
        self._entries_by_execution.setdefault(execution_id, deque()).append(entry)
        self._size_bytes += len(message) + _ENTRY_OVERHEAD_BYTES
        if self._size_bytes > MAX_BUFFER_BYTES:
            self.prune_entries()
        await self._bus.publish(get_run_stream_subject(self._bus.subjects, execution_id), message)

    def prune_entries(self) -> None:
        now = time.monotonic()
        while self._entries and (self._size_bytes > MAX_BUFFER_BYTES or self._entries[0].expires_at < now):
            entry = self._entries.popleft()
            self._size_bytes -= len(entry.message) + _ENTRY_OVERHEAD_BYTES
            self._entries_by_execution[entry.execution_id].popleft()
            if not self._entries_by_execution[entry.execution_id]:
                del self._entries_by_execution[entry.execution_id]

    async def resend_messages(self, request: ReplayRequest) -> None:
        for message in self._list_messages(request):
            await self._bus.publish(get_run_stream_subject(self._bus.subjects, request.reader), message)

    def _list_messages(self, request: ReplayRequest) -> list[bytes]:
        """Return one page of messages. It ends with the newest one, which shows the reader whether more remain."""
        entries = self._entries_by_execution.get(request.execution) or deque()
        page, size_bytes = [], 0
        for entry in entries:
            if size_bytes > _MAX_RESPONSE_BYTES:
                break
            if entry.position >= request.start and entry is not entries[-1]:
                page.append(entry.message)
                size_bytes += len(entry.message)
        return [*page, entries[-1].message] if entries else []

"""An incremental parser for server-sent events (SSE), shared by the client and the gateway.

The parser works on bytes, because `str.splitlines` and httpx's line reader also split at U+2028, which JSON text may
contain. Each input byte is scanned and copied a constant number of times, whatever the chunk size.
"""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import NamedTuple


class SseEvent(NamedTuple):
    type: bytes
    """The value of the `event` field, or empty if the event has none."""
    data: bytes
    """The values of the `data` fields, joined with line feeds."""


class SseParser:
    """Parses one stream. Comments and the `id` and `retry` fields are ignored."""

    def __init__(self) -> None:
        self._partial_line = bytearray()
        self._last_chunk_ended_with_cr = False
        self._event_type = b""
        self._data_lines: list[bytes] = []

    def parse_chunk(self, chunk: bytes) -> list[SseEvent]:
        """Return the events that `chunk` completes.

        An event is complete at the blank line that follows it, so a truncated final event is never returned.
        """
        events = []
        for line in self._split_lines(chunk):
            if not line or line.isspace():
                if self._data_lines:
                    events.append(SseEvent(self._event_type, b"\n".join(self._data_lines)))
                self._event_type, self._data_lines = b"", []
                continue
            field_name, _, value = line.partition(b":")
            if field_name == b"data":
                self._data_lines.append(value.removeprefix(b" "))
            elif field_name == b"event":
                self._event_type = value.removeprefix(b" ")
        return events

    def _split_lines(self, chunk: bytes) -> list[bytes]:
        """Return the lines that `chunk` completes, without their terminators (CRLF, LF or CR)."""
        if not chunk:
            return []
        if self._last_chunk_ended_with_cr:  # A leading LF is the second half of a CRLF, not a blank line.
            chunk = chunk.removeprefix(b"\n")
        self._last_chunk_ended_with_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        unterminated_line = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._partial_line:
            lines[0] = b"".join((self._partial_line, lines[0]))
            self._partial_line.clear()
        self._partial_line += unterminated_line
        return lines


async def parse_sse_data(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
    """Yield the data of each event in `chunks`, without leading and trailing whitespace."""
    parser = SseParser()
    async for chunk in chunks:
        for event in parser.parse_chunk(chunk):
            yield event.data.strip()

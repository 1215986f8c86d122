"""Limits the size of a request's head, and closes the connections of stalled clients.

With httptools, uvicorn has no option for either: its only timeout applies between two requests.
"""

import asyncio
import contextlib
import json
import socket
from collections.abc import Collection
from http import HTTPStatus
from typing import NoReturn

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
"""Applies to the request line and headers, and also to a chunked body's extensions and trailers."""
MAX_HEADER_COUNT = 256
MAX_PIPELINED_REQUESTS = 64
KEEP_ALIVE_TIMEOUT_SECONDS = 75
HEAD_TIMEOUT_SECONDS = 10
STALL_TIMEOUT_SECONDS = 30
"""How long a client may send none of its body, or read none of its response."""
DISCARD_TIMEOUT_SECONDS = 30
"""How long the rest of a rejected request is discarded. Most clients read no response until they have sent it all."""
CHECK_INTERVAL_SECONDS = 1.0
_MAX_UNSENT_BYTES = 256 * 1024


class LimitedHttpProtocol(HttpToolsProtocol):
    """One connection. It has no timer of its own, because `close_stalled_connections` checks all connections."""

    _head_bytes = 0
    """The bytes received since the parser last produced a complete head or a part of a body."""
    _is_in_body = False
    _read_wait_seconds = 0.0
    _write_wait_seconds = 0.0
    _write_buffer_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        # httptools buffers an incomplete header without calling back, so the bytes are counted before it gets them.
        while data and self.parser is not None:
            allowed_bytes = MAX_HEAD_BYTES - self._head_bytes
            part, data = data[:allowed_bytes], data[allowed_bytes:]
            self._head_bytes += len(part)
            super().data_received(part)
            if not (self._head_bytes or data) or self.transport.is_closing():
                return
            if self._head_bytes >= MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADER_COUNT:
                self._reject_head()

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADER_COUNT or len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            raise httptools.HttpParserError("The request exceeds MAX_HEADER_COUNT or MAX_PIPELINED_REQUESTS.")
        self._head_bytes, self._read_wait_seconds, self._is_in_body = 0, 0, True
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if not self.cycle.response_complete:
            self._read_wait_seconds = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._read_wait_seconds, self._is_in_body = 0, 0, False
        if self.cycle.response_complete and self.timeout_keep_alive_task is None:
            # The discarded body has cancelled the timer that uvicorn started after the response.
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        if len(self.headers or ()) > MAX_HEADER_COUNT:
            self._reject_head()
        else:
            super().send_400_response(msg)

    def resume_writing(self) -> None:
        self._write_wait_seconds = 0
        super().resume_writing()

    def check_timeouts(self, elapsed_seconds: float) -> None:
        """Add `elapsed_seconds` to the time spent waiting for the client, and close the connection at a timeout."""
        previous_bytes, self._write_buffer_bytes = self._write_buffer_bytes, self.transport.get_write_buffer_size()
        is_write_stalled = 0 < previous_bytes <= self._write_buffer_bytes
        self._write_wait_seconds = self._write_wait_seconds + elapsed_seconds if is_write_stalled else 0
        if self._write_wait_seconds > STALL_TIMEOUT_SECONDS:
            self.transport.abort()  # `close` would wait for the buffer to be sent.
        elif timeout_seconds := self._get_read_timeout():
            self._read_wait_seconds += elapsed_seconds
            if self._read_wait_seconds > timeout_seconds:
                self._close_after_timeout(timeout_seconds)

    def _get_read_timeout(self) -> float | None:
        """Return the timeout in seconds for the data that the client must send now, or None if there is none."""
        cycle = self.cycle
        if cycle is not None and not cycle.response_complete:
            is_reading_body = self._is_in_body and not (self.flow.read_paused or cycle.waiting_for_100_continue)
            return STALL_TIMEOUT_SECONDS if is_reading_body else None
        if self._is_in_body:
            return DISCARD_TIMEOUT_SECONDS
        return HEAD_TIMEOUT_SECONDS if self.timeout_keep_alive_task is None else None

    def _close_after_timeout(self, timeout_seconds: float) -> None:
        if self.transport.is_closing():
            return
        if self._is_in_body:
            self._send_error(408, f"No part of the request's body arrived for {timeout_seconds} s.")
        elif self._head_bytes:
            self._send_error(408, f"The request's headers were incomplete after {timeout_seconds} s.")
        self.transport.close()

    def _reject_head(self) -> None:
        detail = f"The request line and headers exceed {MAX_HEAD_BYTES:,} bytes or {MAX_HEADER_COUNT} headers."
        self._send_error(431, detail)
        if self.cycle is not None and not self.cycle.response_complete:
            self.transport.close()

    def _send_error(self, status: int, detail: str) -> None:
        """Respond, unless that would corrupt another response, and discard all further input."""
        if self.parser is None:
            return
        self.parser = None  # type: ignore[assignment]
        cycle = self.cycle
        if self._is_in_body:
            can_respond = not (cycle.response_started or self.pipeline)
            cycle.disconnected = True
        else:
            can_respond = cycle is None or cycle.response_complete
        if can_respond:
            self.transport.write(_encode_error_response(status, detail))


def _encode_error_response(status: int, detail: str) -> bytes:
    problem = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    body = json.dumps(problem).encode()
    headers = b"content-type: application/problem+json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
    return b"%b%b\r\n%b" % (STATUS_LINE[status], headers, body)


def limit_unsent_bytes(listener: socket.socket) -> None:
    """Keep the kernel from queueing megabytes for a connection, which would make a slow reader appear stalled."""
    with contextlib.suppress(AttributeError, OSError):  # Some platforms lack the option.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)


async def close_stalled_connections(connections: Collection[object]) -> NoReturn:
    """Check `connections` until cancelled. Intervals are counted, so a blocked event loop times out no client."""
    while True:
        await asyncio.sleep(CHECK_INTERVAL_SECONDS)
        for connection in list(connections):
            if isinstance(connection, LimitedHttpProtocol):
                connection.check_timeouts(CHECK_INTERVAL_SECONDS)

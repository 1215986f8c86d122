"""Admits the large bodies of HTTP requests and responses by bytes, within the process's memory budget.

A body first occupies the upload budget, as it arrives, and then the processing budget, at its estimated parsed size.
A slow upload therefore holds only the bytes that it has sent.
"""

import asyncio
import contextlib
import copy
import io
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from recibo_contracts.errors import LimitExceeded, ReciboError
from recibo_contracts.limits import MIB
from recibo_contracts.serialization.memory_estimates import estimate_parsed_size
from recibo_platform.runtime.memory_budget import ByteSemaphore, Reservation
from recibo_platform.runtime.service import AsgiApp

MAX_UNBUDGETED_BODY_BYTES = 64 * 1024
"""The server buffers this much of any request, so a smaller body reserves nothing."""
MAX_UNBUDGETED_RESPONSE_BYTES = MIB
MIN_BYTES_PER_SECOND = 512 * 1024
"""The transfer rate that a client must sustain while other requests wait for its bytes."""
RATE_GRACE_INTERVALS = 5
RATE_INTERVAL_SECONDS = 1.0
_UPLOAD_SHARE_DIVISOR = 4
_SEND_CHUNK_BYTES = 256 * 1024
_STRUCTURE_SHARE_DIVISOR = 3
"""An orchestrator holds about six parsed copies of an input, which then fill most of an equal memory limit."""
_MIN_STRUCTURE_LIMIT_BYTES = 32 * MIB
_PEAK_SERIALIZED_COPY_COUNT = 4
_PEAK_PARSED_COPY_COUNT = 3
"""Both counts together approximate what one input adds to the peak RSS of an orchestrator."""
_MIN_PEAK_LIMIT_BYTES = 128 * MIB

type _Receive = Callable[[], Awaitable[Any]]
type _Send = Callable[[Any], Awaitable[None]]


class TransferTooSlow(ReciboError):
    """A client stayed below `MIN_BYTES_PER_SECOND` while other requests waited for its bytes."""


class ClientDisconnected(ReciboError):
    """The connection closed before the request's body was complete."""


class RequestMemory:
    """One request's part of the processing budget."""

    __slots__ = ("_body_bytes", "_is_closed", "_processing", "_reservation", "_send", "uploads")

    def __init__(self, uploads: ByteSemaphore, processing: ByteSemaphore, send: _Send) -> None:
        self.uploads = uploads
        self._processing = processing
        self._send = send
        self._reservation: Reservation | None = None
        self._body_bytes = 0
        self._is_closed = False

    @property
    def max_structure_bytes(self) -> int:
        """The limit of one body's `ParsedSize.structure_bytes`."""
        return max(self._processing.capacity // _STRUCTURE_SHARE_DIVISOR, _MIN_STRUCTURE_LIMIT_BYTES)

    @property
    def max_peak_bytes(self) -> int:
        """The memory that one payload may need when it runs alone. The budget is half of that memory."""
        return max(2 * (self.uploads.capacity + self._processing.capacity), _MIN_PEAK_LIMIT_BYTES)

    async def reserve_body(self, byte_count: int) -> None:
        """Wait for `byte_count` bytes for the request's parsed body and its copies."""
        self._body_bytes = byte_count
        await self.reserve_response(0)

    async def extend_body(self, byte_count: int) -> None:
        """Wait for `byte_count` more bytes, for stored data that the request adds to its body."""
        await self.reserve_body(self._body_bytes + byte_count)

    async def reserve_response(self, byte_count: int) -> None:
        """Wait until the request holds `byte_count` bytes in addition to those of its body."""
        # A background task inherits the context of the request that started it, and can outlive that request.
        if not self._is_closed:
            self._reservation = self._reservation or self._processing.create_reservation()
            if not self._reservation.is_waiting:
                await self._reservation.grow(self._body_bytes + byte_count)

    def release_response(self) -> None:
        """Keep only the bytes of the body."""
        if self._reservation:
            self._replace_reservation(self._body_bytes)

    def release_body(self) -> None:
        """Release all bytes. The caller must have dropped its references to the body."""
        self._body_bytes = 0
        self.release_response()

    def close(self) -> None:
        self._is_closed = True
        if self._reservation:
            self.release_body()

    def send_message(self, message: Any) -> Awaitable[None]:
        """Send an ASGI message."""
        is_large = len(message.get("body", b"")) > MAX_UNBUDGETED_RESPONSE_BYTES
        return self._send_large_body(message) if is_large else self._send(message)

    async def _send_large_body(self, message: Any) -> None:
        """Send `message` in chunks. The server would otherwise buffer it after the reservation has ended."""
        body, has_more_body = message["body"], message.get("more_body", False)
        reservation = self._replace_reservation(len(body) + (self._body_bytes if has_more_body else 0))
        async with _require_min_rate(reservation) as rate_monitor:
            for start in range(0, len(body), _SEND_CHUNK_BYTES):
                end = start + _SEND_CHUNK_BYTES
                await self._send(message | {"body": body[start:end], "more_body": has_more_body or end < len(body)})
                rate_monitor.add_bytes(_SEND_CHUNK_BYTES)
        self.release_response()

    def _replace_reservation(self, byte_count: int) -> Reservation:
        previous, self._reservation = self._reservation, self._processing.create_reservation()
        self._reservation.force_grow(byte_count)
        if previous:
            previous.force_grant()  # Otherwise `release` would cancel a background task that is waiting.
            previous.release()
        return self._reservation


request_memory: ContextVar[RequestMemory | None] = ContextVar("request_memory", default=None)
"""None outside a `RequestMemoryMiddleware`."""


class RequestMemoryMiddleware:
    """Gives each request a `RequestMemory`. All of them share `budget_bytes`."""

    def __init__(self, app: AsgiApp, budget_bytes: int) -> None:
        self._app = app
        self.uploads = ByteSemaphore(budget_bytes // _UPLOAD_SHARE_DIVISOR)
        self.processing = ByteSemaphore(budget_bytes - self.uploads.capacity)

    def share_budget(self, app: AsgiApp) -> RequestMemoryMiddleware:
        """Return a middleware for `app`, whose requests count against this middleware's budget."""
        middleware = copy.copy(self)
        middleware._app = app
        return middleware

    async def __call__(self, scope: Any, receive: _Receive, send: _Send) -> None:
        memory = RequestMemory(self.uploads, self.processing, send)
        try:
            with request_memory.set(memory):
                await self._app(scope, receive, memory.send_message)
        except TransferTooSlow:
            pass  # The server closes the connection of an incomplete response.
        finally:
            memory.close()


class BodyTooLarge(LimitExceeded):
    def __init__(self, byte_count: int) -> None:
        super().__init__(f"The body has at least {byte_count:,} bytes.")
        self.byte_count = byte_count


class MemoryLimitExceeded(BodyTooLarge):
    """A body is within the size limit, but its processing would exceed the memory limit."""

    def __init__(self, body: bytes, message: str) -> None:
        super().__init__(len(body))
        self.args = (message,)
        self.body = body


class TooManyValues(MemoryLimitExceeded):
    def __init__(self, body: bytes, parsed_bytes: int, max_bytes: int) -> None:
        super().__init__(
            body,
            f"The body has so many JSON values that it would take about {parsed_bytes // MIB:,} MiB when parsed, and "
            f"the limit is {max_bytes // MIB:,} MiB. Send fewer values or one string, or raise RECIBO_MEMORY_LIMIT.",
        )


async def read_request_body(
    receive: _Receive,
    content_length: int | None,
    max_bytes: int,
    copy_count: int,
    authorize_large_body: Callable[[], Awaitable[None]] | None = None,
    *,
    is_execution_payload: bool = False,
) -> bytes:
    """Return a JSON body once the memory to process it is reserved. The rest of a body that must wait stays unread.

    Args:
        receive: The ASGI callable.
        content_length: The declared size in bytes, or None for a chunked body.
        max_bytes: The size limit.
        copy_count: How many serialized copies the request holds at once, in addition to the parsed value.
        authorize_large_body: Called before more than `MAX_UNBUDGETED_BODY_BYTES` are read. It may raise an error.
        is_execution_payload: Whether the body must also fit an orchestrator that has this process's memory limit.

    Raises:
        BodyTooLarge: The body exceeds `max_bytes`.
        MemoryLimitExceeded: The parsed body would not fit the memory limit.
        ClientDisconnected: The connection closed.
        TransferTooSlow: The client was too slow while other requests waited.
    """
    if content_length is not None and content_length > max_bytes:
        raise BodyTooLarge(content_length)
    buffer, has_more_body = io.BytesIO(), True  # Unlike a bytearray, a BytesIO returns its bytes without a copy.
    if (content_length or 0) <= MAX_UNBUDGETED_BODY_BYTES:
        while has_more_body and buffer.tell() <= MAX_UNBUDGETED_BODY_BYTES:
            has_more_body = await _receive_chunk(receive, buffer, max_bytes)
        if buffer.tell() <= MAX_UNBUDGETED_BODY_BYTES:
            return buffer.getvalue()
    if authorize_large_body:
        await authorize_large_body()
    if (memory := request_memory.get()) is None:
        while has_more_body:
            has_more_body = await _receive_chunk(receive, buffer, max_bytes)
        return buffer.getvalue()
    memory.release_response()  # Waiting for the upload budget with bytes of the processing budget could deadlock.
    with memory.uploads.create_reservation() as reservation:
        async with _require_min_rate(reservation) as rate_monitor:
            while has_more_body:
                size = buffer.tell()
                # Under contention the whole body is reserved, because partial bodies alone could fill the budget.
                if (content_length and memory.uploads.waiter_count) or not reservation.try_grow(size):
                    await reservation.grow(content_length or max_bytes)
                has_more_body = await _receive_chunk(receive, buffer, max_bytes)
                rate_monitor.add_bytes(buffer.tell() - size)
        body = buffer.getvalue()
        reservation.force_grow(len(body))
        text_bytes, structure_bytes = estimate_parsed_size(body)
        if structure_bytes > memory.max_structure_bytes:
            raise TooManyValues(body, structure_bytes, memory.max_structure_bytes)
        if is_execution_payload:
            _check_peak_memory(body, text_bytes, structure_bytes, memory.max_peak_bytes)
        await memory.reserve_body(copy_count * len(body) + text_bytes + structure_bytes)
    return body


def _check_peak_memory(body: bytes, text_bytes: int, structure_bytes: int, max_peak_bytes: int) -> None:
    """Raise `MemoryLimitExceeded` if an execution with this payload would need more than `max_peak_bytes`."""
    body_bytes = len(body)
    peak_bytes = _PEAK_SERIALIZED_COPY_COUNT * body_bytes + _PEAK_PARSED_COPY_COUNT * (text_bytes + structure_bytes)
    if peak_bytes > max_peak_bytes:
        character_bytes = text_bytes // body_bytes
        width_note = f" Its widest character makes each character take {character_bytes} bytes."
        raise MemoryLimitExceeded(
            body,
            f"The body of {body_bytes:,} bytes would need about {peak_bytes // MIB:,} MiB in an execution, and the "
            f"memory limit leaves {max_peak_bytes // MIB:,} MiB.{width_note if character_bytes > 1 else ''} "
            "Send a smaller body, or raise RECIBO_MEMORY_LIMIT for the API and the orchestrators.",
        )


async def _receive_chunk(receive: _Receive, buffer: io.BytesIO, max_bytes: int) -> bool:
    """Append the body's next chunk to `buffer`, and return whether more chunks follow."""
    message = await receive()
    if message["type"] != "http.request":
        raise ClientDisconnected("The connection closed before the body was complete.")
    buffer.write(message.get("body", b""))
    if buffer.tell() > max_bytes:
        raise BodyTooLarge(buffer.tell())
    return bool(message.get("more_body"))


class _RateMonitor:
    """A token bucket that drains at `MIN_BYTES_PER_SECOND` while `reservation` blocks others, and expires `timeout`."""

    def __init__(self, reservation: Reservation, timeout: asyncio.Timeout) -> None:
        self._reservation = reservation
        self._timeout = timeout
        self._credit_bytes = self._max_credit_bytes = RATE_GRACE_INTERVALS * MIN_BYTES_PER_SECOND
        self.timer = asyncio.get_running_loop().call_later(RATE_INTERVAL_SECONDS, self._check_rate)

    def add_bytes(self, byte_count: int) -> None:
        self._credit_bytes = min(self._credit_bytes + byte_count, self._max_credit_bytes)

    def _check_rate(self) -> None:
        if self._reservation.is_blocking_others:
            self._credit_bytes -= MIN_BYTES_PER_SECOND
        if self._credit_bytes < 0:
            self._timeout.reschedule(0)
        else:
            self.timer = asyncio.get_running_loop().call_later(RATE_INTERVAL_SECONDS, self._check_rate)


@contextlib.asynccontextmanager
async def _require_min_rate(reservation: Reservation) -> AsyncIterator[_RateMonitor]:
    try:
        async with asyncio.timeout(None) as timeout:
            monitor = _RateMonitor(reservation, timeout)
            try:
                yield monitor
            finally:
                monitor.timer.cancel()
    except TimeoutError:
        raise TransferTooSlow(
            f"The body was transferred at less than {MIN_BYTES_PER_SECOND // 1024} KiB/s while other requests waited "
            "for memory. Send the request again."
        ) from None

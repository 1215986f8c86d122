"""Reserves the memory of one execution from the orchestrator's budget, in proportion to the execution's payloads."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from recibo_contracts.limits import MIB
from recibo_contracts.serialization.memory_estimates import estimate_parsed_bytes, measure_value_bytes
from recibo_platform.payloads.read_listener import payload_read_listener
from recibo_platform.runtime.memory_budget import Reservation

_COPIES_PER_READ = 6
"""A payload is typically held as bytes, as objects, and in a checkpoint, a call's input, a result and the output."""
_COPIES_PER_COMMIT = 2
"""A commit already contains a payload once for each use."""
_ESTIMATE_TOLERANCE = 1.25
"""An estimate within this factor of the reservation doesn't justify another wait."""
_MIN_RESERVED_BYTES = 32 * 1024
"""`max_resident` bounds the executions that need less."""
_MIN_MEASURED_BYTES = 4 * MIB
"""The checkpoint of an execution that has reserved less is not traversed, which saves CPU time."""


class _ReservationTooSmall(Exception):
    """Aborts a read, so that its database connection is free during the wait."""

    def __init__(self, required_bytes: int) -> None:
        self.required_bytes = required_bytes


class MemoryAccount:
    """The reservation only grows. It is released when the execution leaves memory."""

    def __init__(self, reservation: Reservation) -> None:
        self.reservation = reservation
        self.waiting_since = 0.0
        """The monotonic time at which the latest wait started."""
        self._step_result_bytes = 0
        self._is_closed = False
        self._growth_lock = asyncio.Lock()

    async def read_payloads[T](self, read: Callable[[], Awaitable[T]], *, is_result: bool = False) -> T:
        """Call `read`, and again after a wait if its payloads don't fit. It must be safe to repeat.

        `is_result` is for the results of calls, which accumulate until the step ends.
        """

        def reserve_or_abort(payload_bytes: int) -> None:
            payload_bytes += self._step_result_bytes if is_result else 0
            required_bytes = payload_bytes * _COPIES_PER_READ
            if self._needs_reservation(required_bytes) and not self.reservation.try_grow(required_bytes):
                raise _ReservationTooSmall(required_bytes)
            if is_result:
                self._step_result_bytes = payload_bytes

        while True:
            try:
                with payload_read_listener.set(reserve_or_abort):
                    return await read()
            except _ReservationTooSmall as error:
                required_bytes = error.required_bytes
            await self._wait_for_reservation(required_bytes)

    async def read_objects[T](self, read: Callable[[], Awaitable[T]]) -> T:
        """Like `read_payloads`, for a `read` that also deserializes. No objects are held during the wait."""

        async def read_and_measure() -> T:
            value = await read()
            if self.reservation.byte_count >= _MIN_MEASURED_BYTES:
                required_bytes = measure_value_bytes(value) * _COPIES_PER_READ // 2
                if required_bytes > self.reservation.byte_count and not self.reservation.try_grow(required_bytes):
                    raise _ReservationTooSmall(required_bytes)
            return value

        return await self.read_payloads(read_and_measure)

    async def reserve_parsed_size(self, documents: Iterable[bytes | None]) -> None:
        """Wait for the memory of JSON `documents` that were read, which can be several times larger when parsed."""
        required_bytes = sum(
            (len(document) + estimate_parsed_bytes(document)) * _COPIES_PER_READ // 2
            for document in documents
            if document and len(document) >= _MIN_RESERVED_BYTES
        )
        if required_bytes > self.reservation.byte_count * _ESTIMATE_TOLERANCE:
            await self._wait_for_reservation(required_bytes)

    async def _wait_for_reservation(self, required_bytes: int) -> None:
        async with self._growth_lock:
            if self._is_closed:
                raise asyncio.CancelledError
            self.waiting_since = time.monotonic()
            await self.reservation.grow(required_bytes)

    def record_read(self, payload_bytes: int) -> None:
        """Account for a read by a running node. It doesn't wait, because a delay could change the order of a replay."""
        self._force_reservation(payload_bytes * _COPIES_PER_READ)

    def record_commit(self, payload_bytes: int) -> None:
        """Account for the payloads that the graph has produced."""
        self._force_reservation(payload_bytes * _COPIES_PER_COMMIT)

    def clear_step(self) -> None:
        self._step_result_bytes = 0

    def close(self) -> None:
        self._is_closed = True
        self.reservation.release()

    def _force_reservation(self, required_bytes: int) -> None:
        if self._needs_reservation(required_bytes):
            self.reservation.force_grow(required_bytes)

    def _needs_reservation(self, required_bytes: int) -> bool:
        return required_bytes >= _MIN_RESERVED_BYTES and not self._is_closed

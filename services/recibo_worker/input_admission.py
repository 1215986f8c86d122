"""Admits a worker's calls by their inputs' memory. A call waits before its claim, so no attempt has started."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from recibo_contracts import limits
from recibo_contracts.calls.attempts import ASCII_INPUT_COPY_COUNT
from recibo_platform.runtime.memory_budget import ByteSemaphore, Reservation
from recibo_platform.runtime.periodic_task import spawn_task

_KEEP_ALIVE_INTERVAL_SECONDS = 0.5


class _Waiter(NamedTuple):
    token: str
    byte_count: int
    growth: asyncio.Task[None]
    """Ends when `byte_count` bytes are reserved."""


class InputAdmission:
    """An input that fits one message needs no reservation, because the worker's concurrency bounds those."""

    def __init__(self, budget_bytes: int) -> None:
        self._semaphore = ByteSemaphore(budget_bytes)
        self._reservations: dict[str, Reservation] = {}
        """By attempt token."""
        self._waiter: _Waiter | None = None

    def try_reserve(self, token: str, byte_count: int) -> bool:
        """Reserve memory for the attempt `token`, unless that requires a wait."""
        if not byte_count:
            return True
        if reservation := self._semaphore.try_reserve(byte_count):
            self._reservations[token] = reservation
        return reservation is not None

    def reserve_or_enqueue(self, token: str, byte_count: int) -> bool:
        """Reserve memory now or in `wait_for_memory`. Return False if another call is already waiting.

        One waiter prevents the starvation of the largest inputs. The other calls stay in the queue for any replica.
        """
        if self.try_reserve(token, byte_count):
            return True
        if self._waiter:
            return False
        self._reservations[token] = reservation = self._semaphore.create_reservation()
        self._waiter = _Waiter(token, byte_count, spawn_task(reservation.grow(byte_count)))
        return True

    async def wait_for_memory(self, token: str, keep_alive: Callable[[], Awaitable[bool]]) -> bool:
        """Wait until `token` has its memory, and call `keep_alive` periodically. Return False once that does."""
        if not self._waiter or self._waiter.token != token:
            return True
        growth, is_alive = self._waiter.growth, True
        try:
            while is_alive and not growth.done():
                await asyncio.wait([growth], timeout=_KEEP_ALIVE_INTERVAL_SECONDS)
                is_alive = await keep_alive()
            return is_alive
        finally:
            growth.cancel()
            self._waiter = None

    def record_input(self, token: str, input_size: int) -> None:
        """Account for a granted input, which is larger than its delegation announced if an approver has edited it."""
        if input_size > limits.MAX_INLINE_BYTES:
            reservation = self._reservations.setdefault(token, self._semaphore.create_reservation())
            reservation.force_grow(input_size * ASCII_INPUT_COPY_COUNT)

    def is_blocked_by(self, tokens: Collection[str]) -> bool:
        """Return whether a call waits for memory that it can't get while the attempts `tokens` keep theirs."""
        if not self._waiter or self._waiter.growth.done():
            return False
        held_bytes = sum(self._reservations[token].byte_count for token in tokens if token in self._reservations)
        return not self._semaphore.can_fit(self._waiter.byte_count, held_bytes)

    def release_reservation(self, token: str) -> None:
        if reservation := self._reservations.pop(token, None):
            reservation.release()

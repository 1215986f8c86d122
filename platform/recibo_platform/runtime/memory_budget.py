"""Finds the process's memory limit, and admits work by the bytes that it needs."""

import asyncio
import bisect
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from recibo_contracts.limits import MIB
from recibo_platform.config.settings import Settings

PAYLOAD_CACHE_BYTES = 32 * MIB
_BASELINE_BYTES = 128 * MIB
"""The memory of an idle service."""
_MIN_BUDGET_BYTES = 8 * MIB
_SERVICES_PER_MACHINE = 4
"""A process without a limit assumes that it shares the physical memory with other services."""
_SMALL_SHARE_DIVISOR = 8
_SMALL_ITEM_DIVISOR = 128


def get_memory_limit(settings: Settings) -> int:
    """Return `settings.memory_limit`, or else the cgroup's limit, or else a quarter of the physical memory."""
    if settings.memory_limit is not None:
        return settings.memory_limit
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cgroup_limit = read_cgroup_limit()
    return cgroup_limit if cgroup_limit and cgroup_limit < physical_bytes else physical_bytes // _SERVICES_PER_MACHINE


def compute_memory_budget(settings: Settings) -> int:
    """Return the bytes that admitted work may hold: half of the limit, after the baseline and the payload cache.

    The other half is for temporary copies, uncollected garbage, heap fragmentation and user code.
    """
    return max((get_memory_limit(settings) - _BASELINE_BYTES - PAYLOAD_CACHE_BYTES) // 2, _MIN_BUDGET_BYTES)


def read_cgroup_limit(root: Path = Path("/")) -> int | None:
    """Return the lowest memory limit in bytes of this process's cgroup and its ancestors, in version 1 or 2."""
    limits = []
    with contextlib.suppress(OSError):
        for path in _iterate_limit_files(root):
            with contextlib.suppress(OSError, ValueError):  # The file of an unlimited cgroup contains "max".
                limits.append(int(path.read_text()))
    return min(limits, default=None)


def _iterate_limit_files(root: Path) -> Iterator[Path]:
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, cgroup = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            relative_path = Path(cgroup.lstrip("/"))
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            for directory in (relative_path, *relative_path.parents):
                yield root / "sys/fs/cgroup" / controllers / directory / file_name


class _Waiter(NamedTuple):
    reservation: Reservation
    byte_count: int
    sort_key: tuple[bool, int]
    future: asyncio.Future[None]


@dataclass(slots=True, eq=False)
class _SizeClass:
    used_bytes: int = 0
    blocked_bytes: int = 0
    """The part of `used_bytes` that `waiters` hold."""
    waiters: list[_Waiter] = field(default_factory=list)


class ByteSemaphore:
    """Limits the bytes that concurrent work holds to `capacity`. It is not thread-safe.

    An item of up to 1/128 of `capacity` is small. Small and large items have separate queues, and 1/8 of `capacity` is
    reserved for small items. An item that doesn't fit proceeds when no other item of its class is running, so neither
    an oversized item nor reservations that all wait to grow can block forever.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._small_share = capacity // _SMALL_SHARE_DIVISOR
        self._small, self._large = _SizeClass(), _SizeClass()

    @property
    def used_bytes(self) -> int:
        return self._small.used_bytes + self._large.used_bytes

    @property
    def waiter_count(self) -> int:
        return len(self._small.waiters) + len(self._large.waiters)

    def can_fit(self, byte_count: int, held_bytes: int) -> bool:
        """Return whether an item of `byte_count` bytes is certain to proceed once only `held_bytes` are in use."""
        return not held_bytes or held_bytes + byte_count + self._small_share <= self.capacity

    def create_reservation(self, priority: int = 0) -> Reservation:
        """Return an empty reservation. A higher `priority` is served first, and equal priorities in FIFO order."""
        return Reservation(self, priority)

    def try_reserve(self, byte_count: int) -> Reservation | None:
        """Reserve `byte_count` bytes, or return None if that requires a wait."""
        reservation = Reservation(self)
        return reservation if reservation.try_grow(byte_count) else None

    async def reserve(self, byte_count: int) -> Reservation:
        """Wait for `byte_count` bytes. Use the result in a `with` statement, or call its `release`."""
        reservation = Reservation(self)
        try:
            await reservation.grow(byte_count)
        except BaseException:
            reservation.release()
            raise
        return reservation

    def _get_size_class(self, byte_count: int) -> _SizeClass:
        return self._small if byte_count <= self.capacity // _SMALL_ITEM_DIVISOR else self._large

    def _can_grant(self, size_class: _SizeClass, added_bytes: int, blocked_bytes: int) -> bool:
        small_bytes, large_bytes = self._small.used_bytes, self._large.used_bytes
        is_alone = size_class.used_bytes == blocked_bytes
        if size_class is self._large:
            fits = large_bytes + added_bytes + max(small_bytes, self._small_share) <= self.capacity
            return fits or (is_alone and small_bytes - self._small.blocked_bytes <= self._small_share)
        can_borrow = not self._large.waiters and self.used_bytes + added_bytes <= self.capacity
        return is_alone or can_borrow or small_bytes + added_bytes <= self._small_share

    def _is_contended(self, size_class: _SizeClass) -> bool:
        return bool(size_class.waiters or (self._large.waiters and size_class.used_bytes > self._small_share))

    def _grant_waiters(self) -> None:
        for size_class in (self._large, self._small):
            while size_class.waiters:
                reservation, byte_count, *_ = size_class.waiters[0]
                if not self._can_grant(size_class, byte_count - reservation.byte_count, size_class.blocked_bytes):
                    break
                reservation.force_grant()


class Reservation:
    """Bytes of a `ByteSemaphore`. One task at a time may wait in `grow`."""

    def __init__(self, semaphore: ByteSemaphore, priority: int = 0) -> None:
        self.byte_count = 0
        self._semaphore = semaphore
        self._priority = priority
        self._size_class = semaphore._small
        self._waiter: _Waiter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def is_waiting(self) -> bool:
        return self._waiter is not None

    @property
    def missing_bytes(self) -> int:
        """The bytes that the pending `grow` would add."""
        return self._waiter.byte_count - self.byte_count if self._waiter else 0

    @property
    def is_blocking_others(self) -> bool:
        """Whether this reservation is running, and holds bytes that a waiter needs."""
        return self.byte_count > 0 and not self._waiter and self._semaphore._is_contended(self._size_class)

    def try_grow(self, byte_count: int) -> bool:
        """Grow to a total of `byte_count` bytes, unless that requires a wait. Return whether it has that size."""
        if byte_count > self.byte_count:
            size_class = self._semaphore._get_size_class(byte_count)
            own_bytes = self.byte_count if size_class is self._size_class else 0
            if size_class.waiters or not self._semaphore._can_grant(size_class, byte_count - own_bytes, own_bytes):
                return False
            self.force_grow(byte_count)
        return True

    async def grow(self, byte_count: int) -> None:
        """Wait until this has a total of `byte_count` bytes. One that already holds bytes precedes the empty ones."""
        if self.try_grow(byte_count):
            return
        # The bytes move to the new class now, so that no small item waits for a reservation in the large queue.
        size_class = self._semaphore._get_size_class(byte_count)
        self._set_size(self.byte_count, size_class)
        future = asyncio.get_running_loop().create_future()
        self._waiter = waiter = _Waiter(self, byte_count, (self.byte_count == 0, -self._priority), future)
        size_class.blocked_bytes += self.byte_count
        bisect.insort(size_class.waiters, waiter, key=lambda item: item.sort_key)
        self._semaphore._grant_waiters()
        try:
            await future
        finally:
            if self._waiter is waiter:
                self._remove_waiter()
                self._semaphore._grant_waiters()

    def force_grow(self, byte_count: int) -> None:
        """Grow to a total of `byte_count` bytes even beyond the capacity, for memory that is already allocated."""
        if self._waiter and byte_count >= self._waiter.byte_count:
            self.force_grant()
        if byte_count > self.byte_count:
            size_class = self._size_class if self._waiter else self._semaphore._get_size_class(byte_count)
            self._set_size(byte_count, size_class)
            self._semaphore._grant_waiters()

    def force_grant(self) -> None:
        """Complete the pending `grow`, if there is one, even beyond the capacity."""
        if (waiter := self._remove_waiter()) and not waiter.future.done():
            self._set_size(waiter.byte_count, self._size_class)
            waiter.future.set_result(None)

    def release(self) -> None:
        """Return all bytes, and cancel the pending `grow`. A repeated call has no effect."""
        if waiter := self._remove_waiter():
            waiter.future.cancel()
        self._set_size(0, self._semaphore._small)
        self._semaphore._grant_waiters()

    def _remove_waiter(self) -> _Waiter | None:
        waiter, self._waiter = self._waiter, None
        if waiter:
            self._size_class.waiters.remove(waiter)
            self._size_class.blocked_bytes -= self.byte_count
        return waiter

    def _set_size(self, byte_count: int, size_class: _SizeClass) -> None:
        if self._waiter:
            size_class.blocked_bytes += byte_count - self.byte_count
        self._size_class.used_bytes -= self.byte_count
        size_class.used_bytes += byte_count
        self.byte_count, self._size_class = byte_count, size_class

"""Counts a worker's concurrency slots, and decides how many of them it offers for direct dispatch."""

import time
from collections.abc import Callable

CREDIT_PAUSE_SECONDS = 1.0
"""How long a worker offers no credits after it detects a backlog, so that direct grants overtake no queued call."""
_MAX_BURST_SECONDS = 0.05
"""If all slots were in use for longer than this, calls have probably been queued meanwhile."""


class SlotPool:
    def __init__(self, concurrency: int) -> None:
        self.used_count = 0
        self._concurrency = concurrency
        self._filled_at = 0.0
        self._paused_until = 0.0
        self._pause_listeners: list[Callable[[], None]] = []

    @property
    def free_count(self) -> int:
        return self._concurrency - self.used_count

    @property
    def offered_count(self) -> int:
        return 0 if time.monotonic() < self._paused_until else self.free_count

    def add_pause_listener(self, listener: Callable[[], None]) -> None:
        """Call `listener` each time that the worker stops offering credits."""
        self._pause_listeners.append(listener)

    def acquire_slot(self) -> None:
        self.used_count += 1
        if not self.free_count:
            self._filled_at = time.monotonic()

    def release_slot(self) -> None:
        if not self.free_count and time.monotonic() - self._filled_at > _MAX_BURST_SECONDS:
            self.pause_credits()
        self.used_count -= 1

    def pause_credits(self) -> None:
        now = time.monotonic()
        was_offering, self._paused_until = now >= self._paused_until, now + CREDIT_PAUSE_SECONDS
        for listener in self._pause_listeners if was_offering else ():
            listener()

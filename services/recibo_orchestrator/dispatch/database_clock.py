"""Estimates the database's time, in which receipts and deadlines are stored."""

import time
from collections import deque

_SAMPLE_COUNT = 4


class DatabaseClock:
    def __init__(self) -> None:
        self._offsets: deque[float] = deque(maxlen=_SAMPLE_COUNT)
        self._offset = time.time() - time.monotonic()

    def add_sample(self, database_time: float, sent_at: float) -> None:
        """Record the start time of a statement that was sent at the monotonic time `sent_at`.

        Each sample overestimates the offset by its statement's delay, so the smallest recent one is the best.
        """
        self._offsets.append(database_time - sent_at)
        self._offset = min(self._offsets)

    def estimate_time(self) -> float:
        """Return Unix seconds on the database's clock."""
        return time.monotonic() + self._offset

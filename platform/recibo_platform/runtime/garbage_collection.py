"""Schedules a service's garbage collections.

Each collection also traverses the young objects of all requests in progress, so frequent collections waste CPU time.
A high threshold alone would waste memory, because it counts objects, and a few objects can hold large payloads.
"""

import asyncio
import gc
from typing import NoReturn

BASE_THRESHOLD = 20_000
RAISED_THRESHOLD = 100_000
"""The threshold from a collection until the next reset."""
RESET_INTERVAL_SECONDS = 1.0


async def limit_collection_rate() -> NoReturn:
    """Until cancelled, allow one collection per `RESET_INTERVAL_SECONDS`, and more only at `RAISED_THRESHOLD`."""

    def raise_threshold(_phase: str, _statistics: dict[str, int]) -> None:
        gc.set_threshold(RAISED_THRESHOLD)

    gc.callbacks.append(raise_threshold)
    try:
        while True:
            gc.set_threshold(BASE_THRESHOLD, 10, 10)
            await asyncio.sleep(RESET_INTERVAL_SECONDS)
    finally:
        gc.callbacks.remove(raise_threshold)

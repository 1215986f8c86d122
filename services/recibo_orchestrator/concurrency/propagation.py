"""Lets a result or a cancellation reach the code that awaits it."""

import asyncio

_ITERATION_COUNT = 24
"""Event loop iterations in which a result or a cancellation passes through a `TaskGroup`, tasks or subgraphs."""


async def wait_for_propagation() -> None:
    for _ in range(_ITERATION_COUNT):
        await asyncio.sleep(0)

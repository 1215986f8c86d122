"""Calls user-supplied functions that may be synchronous or asynchronous."""

import inspect
from collections.abc import Awaitable
from typing import Any


async def await_if_needed(result: Any) -> Any:
    """Return the result of a function that may be async, awaiting `result` if it is awaitable."""
    return await result if inspect.isawaitable(result) else result


def run_without_loop[T](awaitable: Awaitable[T]) -> T:
    """Return the result of a coroutine that never suspends, because all of its I/O is synchronous."""
    try:
        next(awaitable.__await__())
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("A coroutine that runs without an event loop awaited an asynchronous operation.")

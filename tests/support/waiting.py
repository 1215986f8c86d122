"""Polling for a condition, so that no test sleeps for a fixed time."""

import inspect
import time
from collections.abc import Callable

POLL_INTERVAL_SECONDS = 0.03


def wait_until[T](condition: Callable[[], T | None], timeout: float = 60) -> T:
    """Return the first truthy result of `condition()`, or fail after `timeout` seconds with its last result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"{_describe_condition(condition)} was still falsy after {timeout} s. Last result: {result!r}"
        )
        time.sleep(POLL_INTERVAL_SECONDS)
    return result


def _describe_condition(condition: Callable[[], object]) -> str:
    """Name `condition` with its source location and the current values of the variables that it captures."""
    if not inspect.isfunction(condition):
        return repr(condition)
    code = condition.__code__
    captured = inspect.getclosurevars(condition).nonlocals
    variables = ", ".join(f"{name}={value!r:.2000}" for name, value in captured.items())
    return f"{condition.__qualname__} ({code.co_filename}:{code.co_firstlineno}; {variables})"

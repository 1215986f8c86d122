"""Detects durable calls that are never awaited, so that none is mistaken for a completed call or a true value."""

import functools
import sys
from collections.abc import Callable, Coroutine, Generator
from pathlib import Path
from typing import Any, NoReturn

from recibo._internal.runtime_protocol import current_runtime
from recibo._internal.specialist_calls import report_usage_error, specialist_runtime
from recibo_contracts.errors import UsageError


class PendingCall[T](Coroutine[Any, Any, T]):
    """A coroutine that stays in its task's `unawaited_calls` until it is awaited or closed."""

    __slots__ = ("_coroutine", "_file", "_line", "_unawaited_calls")

    def __init__(self, coroutine: Coroutine[Any, Any, T], file: str, line: int) -> None:
        self._coroutine = coroutine
        self._file, self._line = file, line
        runtime = current_runtime.get() or specialist_runtime.get()
        self._unawaited_calls: dict[Any, None] = runtime.unawaited_calls if runtime else {}
        self._unawaited_calls[self] = None

    def _mark_awaited(self) -> Coroutine[Any, Any, T]:
        self._unawaited_calls.pop(self, None)
        return self._coroutine

    def __await__(self) -> Generator[Any, Any, T]:
        return self._mark_awaited().__await__()

    def send(self, value: Any, /) -> Any:
        return self._mark_awaited().send(value)

    def throw(self, *error: Any) -> Any:
        return self._mark_awaited().throw(*error)

    def close(self) -> None:
        self._mark_awaited().close()

    def __bool__(self) -> NoReturn:
        raise self.close_and_create_error()

    def close_and_create_error(self) -> UsageError:
        self._coroutine.close()
        name, location = getattr(self._coroutine, "__name__", "A call"), f"{Path(self._file).name}, line {self._line}"
        advice = "Add `await`, or in a plain `def` put it inside recibo.blocking(...)."
        return UsageError(f"{name} ({location}) was never awaited. {advice}")


def require_await[**P, T](function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def call_in_specialist(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await function(*args, **kwargs)
        except UsageError as error:
            report_usage_error(error)
            raise

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        caller = sys._getframe(1)
        coroutine = call_in_specialist(*args, **kwargs) if specialist_runtime.get() else function(*args, **kwargs)
        return PendingCall(coroutine, caller.f_code.co_filename, caller.f_lineno)

    return wrapper

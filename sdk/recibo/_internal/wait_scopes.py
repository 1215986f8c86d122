"""Records whether a caller still waits for the code that requests an effect, which a timeout may leave running."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class WaitScope:
    """A tool call, or a job in a thread pool."""

    has_ended: bool = False
    """Whether the caller has continued, so that it can't receive a later result."""
    is_abandoned: bool = False
    """Whether the caller stopped waiting, so that it has not received the earlier results either."""


class _ThreadState(threading.local):
    scopes = frozenset[WaitScope]()


context_wait_scopes = ContextVar("recibo.wait_scopes", default=frozenset[WaitScope]())
# A job's scopes belong to its thread, because `asyncio.to_thread` enters a context that predates the job.
_thread_state = _ThreadState()


def get_wait_scopes() -> frozenset[WaitScope]:
    """Return the scopes that enclose the current code."""
    return context_wait_scopes.get() | _thread_state.scopes


@contextlib.contextmanager
def enter_context_scope(scope: WaitScope) -> Iterator[None]:
    """Add `scope` to the current context, and mark it as abandoned if the block is cancelled."""
    with context_wait_scopes.set(get_wait_scopes() | {scope}):
        try:
            yield
        except asyncio.CancelledError:
            scope.is_abandoned = True
            raise


@contextlib.contextmanager
def enter_thread_scopes(scopes: frozenset[WaitScope]) -> Iterator[None]:
    """Add `scopes` to every context that runs on the current thread."""
    previous_scopes = _thread_state.scopes
    _thread_state.scopes = previous_scopes | scopes
    try:
        yield
    finally:
        _thread_state.scopes = previous_scopes

"""Long polling: delays a response until an execution or a call ends, for `Prefer: wait=N`."""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Iterator

from recibo_contracts import messages
from recibo_platform.database import queries
from recibo_platform.database.connection import Database

MAX_WAIT_SECONDS = 300.0
_WAIT_PATTERN = re.compile(r"(?:^|[,;\s])wait\s*=\s*\"?([0-9]{1,9}(?:\.[0-9]+)?)", re.IGNORECASE)


def parse_prefer_wait(prefer: str | None) -> float:
    match = _WAIT_PATTERN.search(prefer or "")
    return min(float(match[1]), MAX_WAIT_SECONDS) if match else 0


class Waiter(asyncio.Event):
    completed_execution: messages.CompletedExecution | None = None
    """The output, if the notification of the execution's end had it. The receiver must verify its `mac`."""
    may_have_ended = False

    def notify_ended(self) -> None:
        self.may_have_ended = True
        self.set()


class LongPollRegistry:
    """The waiting requests of this replica, by the id of the execution or call that they wait for."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[str, set[Waiter]] = {}
        self._polled_ids: dict[Waiter, str] = {}
        self.is_closed = False

    @contextlib.contextmanager
    def register_waiter(self, id: str, timeout_seconds: float) -> Iterator[Waiter]:
        """Yield an event that is set when `id` ends, the timeout expires or the registry closes.

        Register before reading the state, so that an end between the read and the wait isn't missed.
        """
        if not timeout_seconds:
            wakeup_event = Waiter()
            wakeup_event.set()
            yield wakeup_event
            return
        with self.subscribe_to_end(id) as wakeup_event:
            timer = asyncio.get_running_loop().call_later(timeout_seconds, wakeup_event.set)
            self._polled_ids[wakeup_event] = id
            try:
                yield wakeup_event
            finally:
                timer.cancel()
                del self._polled_ids[wakeup_event]

    @contextlib.contextmanager
    def subscribe_to_end(self, id: str) -> Iterator[Waiter]:
        """Yield an event that is set at the end notification of `id`, which may be lost, or if the registry closes."""
        wakeup_event = Waiter()
        if self.is_closed:
            wakeup_event.set()
        self._waiters.setdefault(id, set()).add(wakeup_event)
        try:
            yield wakeup_event
        finally:
            self._waiters[id].remove(wakeup_event)
            if not self._waiters[id]:
                del self._waiters[id]

    def handle_notification(self, notification: messages.Notification) -> None:
        for execution in notification.completed_executions:
            for waiter in self._waiters.get(execution.id, ()):
                waiter.completed_execution = execution
        self.notify_waiters(notification.ended_ids)

    def notify_waiters(self, ids: Iterable[str]) -> None:
        for id in ids:
            for wakeup_event in self._waiters.get(id, ()):
                wakeup_event.notify_ended()

    async def poll_ended_ids(self) -> None:
        """Wake the waiters whose end notification was lost."""
        if ids := list(set(self._polled_ids.values())):
            self.notify_waiters(row.id for row in await queries.views.list_ended_ids(self._database, ids=ids))

    def close(self) -> None:
        self.is_closed = True
        self.notify_waiters(self._waiters)

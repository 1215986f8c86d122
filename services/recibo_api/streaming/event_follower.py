"""Reads an execution's progress when it changes. Event streams, frame streams, A2A and MCP all follow it this way."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import NamedTuple

from recibo_api.readers.execution_reader import ExecutionReader
from recibo_api.readers.long_poll import LongPollRegistry, Waiter
from recibo_api.streaming.change_poller import ChangePoller
from recibo_contracts import http
from recibo_contracts.errors import Unavailable
from recibo_contracts.events import Event
from recibo_platform.database import queries
from recibo_platform.database.query import Session

PAGE_SIZE = 1000
KEEP_ALIVE_SECONDS = 10.0
_INITIAL_DELAY_SECONDS = 0.05
_RETRY_DELAY_SECONDS = 0.5
_MAX_CONCURRENT_READS = 4
"""Thousands of followers can wake at once, and must leave half of the connection pool for other requests."""


class TimelinePage(NamedTuple):
    events: list[Event]
    ended_execution: http.Execution | None = None
    """Set on the last page."""


class EventFollower:
    """A cursor over one execution's events. Create it with `FollowerRegistry.open_follower`.

    A poll reads nothing until the execution changes or the replica stops. A read that fails because PostgreSQL is
    unavailable is repeated by the next poll.
    """

    def __init__(
        self,
        reader: ExecutionReader,
        long_polls: LongPollRegistry,
        read_semaphore: asyncio.Semaphore,
        waiter: Waiter,
        execution_id: str,
        after_number: int,
    ) -> None:
        self._reader = reader
        self._long_polls = long_polls
        self._read_semaphore = read_semaphore
        self._waiter = waiter
        self._execution_id = execution_id
        self._after_number = after_number
        self._was_page_full = False
        self._can_have_more_events = True
        self._is_closed = False
        self.has_tree_changed = False
        """Set when the execution's status or a descendant may have changed. The caller resets it."""

    def notify_ended(self) -> None:
        """Make the next poll start immediately and check whether the execution has ended."""
        self._waiter.notify_ended()

    def notify_changed(self, has_ended: bool) -> None:
        self._waiter.may_have_ended |= has_ended
        self._waiter.set()

    def notify_tree_changed(self, has_ended: bool) -> None:
        self.has_tree_changed = True
        self.notify_changed(has_ended)

    def close(self) -> None:
        """End a poll that waits in another task."""
        self._is_closed = True
        self._waiter.set()

    async def follow_events(self, until_complete: bool) -> AsyncGenerator[list[Event]]:
        """Yield batches of events until the stored events are exhausted or the replica stops.

        The first batch may be empty, and an empty one follows each `KEEP_ALIVE_SECONDS` without an event. With
        `until_complete`, continue until the execution can record no more events. The first read is not retried, so it
        raises `NotFound` or `Unavailable`.
        """
        events, keep_alive_at = await self._read_events(), 0.0
        while True:
            if events or time.monotonic() >= keep_alive_at:
                yield events
                keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
            if not self._was_page_full and not (until_complete and self._can_have_more_events):
                return
            if self._long_polls.is_closed and len(events) < PAGE_SIZE:
                return
            events = await self._poll(self._read_events, keep_alive_at - time.monotonic()) or []

    async def poll_timeline(self, timeout_seconds: float) -> TimelinePage:
        """Return the next events, or none after `timeout_seconds`. Raise `Unavailable` if the replica is stopping."""
        if self._long_polls.is_closed:
            raise Unavailable("This replica of the API is stopping. Follow the execution again.")
        return await self._poll(self._read_timeline, timeout_seconds) or TimelinePage([])

    async def poll_until[T](
        self, read: Callable[[], Awaitable[T]], is_done: Callable[[T], bool], value: T, timeout_seconds: float
    ) -> T:
        """Replace `value` with `read()` until `is_done(value)`, the timeout or shutdown, and return the last value."""
        deadline = time.monotonic() + timeout_seconds
        self._waiter.set()  # The execution may have ended between the read of `value` and the registration.
        while not (is_done(value) or self._long_polls.is_closed) and (remaining := deadline - time.monotonic()) > 0:
            if (latest := await self._poll(read, remaining)) is not None:
                value = latest
        return value

    async def _poll[T](self, read: Callable[[], Awaitable[T]], timeout_seconds: float) -> T | None:
        """Wait for a change and return `read()`, or None after `timeout_seconds` or if PostgreSQL is unavailable."""
        try:
            # uvloop's timers have a resolution of 1 ms, and a shorter timeout would make the caller spin.
            async with asyncio.timeout(max(timeout_seconds, 0) + 0.002):
                if not self._was_page_full:
                    await self._waiter.wait()
                if self._is_closed:
                    return None
                await self._read_semaphore.acquire()
        except TimeoutError:
            return None
        self._waiter.clear()
        try:
            return await read()
        except Unavailable:
            self._waiter.set()
        finally:
            self._read_semaphore.release()
        await asyncio.sleep(_RETRY_DELAY_SECONDS)
        return None

    async def _read_events(self) -> list[Event]:
        events, self._can_have_more_events = await self._reader.list_events(
            self._execution_id, self._after_number, PAGE_SIZE
        )
        self._was_page_full = len(events) == PAGE_SIZE
        if events:
            self._after_number = events[-1].number
        return events

    async def _read_timeline(self) -> TimelinePage:
        # The execution is read before its events, so that the last page includes every event before the end.
        execution = await self._reader.get_execution(self._execution_id) if self._waiter.may_have_ended else None
        events = await self._read_events()
        if execution is None:
            if not self._can_have_more_events or any(map(_is_end_event, events)):
                self.notify_ended()
        elif execution.status not in http.ENDED:  # The execution was retried.
            # A wakeup during these reads may be that of another end.
            self._waiter.may_have_ended = self._waiter.is_set()
        elif not self._was_page_full:
            return TimelinePage(events, execution)
        return TimelinePage(events)


def _is_end_event(event: Event) -> bool:
    return event.type.removeprefix("execution.") in http.ENDED


class FollowerRegistry:
    """Opens the followers of one replica, which share its polls of PostgreSQL."""

    def __init__(self, database: Session, reader: ExecutionReader, long_polls: LongPollRegistry) -> None:
        self._reader = reader
        self._long_polls = long_polls
        self._read_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)
        self.timeline_poller = ChangePoller(database, queries.execution_tree.list_changed_timelines)
        self.tree_poller = ChangePoller(database, queries.execution_tree.list_changed_trees)

    async def run_pollers(self) -> None:
        await asyncio.gather(self.timeline_poller.run(), self.tree_poller.run())

    @contextlib.contextmanager
    def open_follower(
        self,
        execution_id: str,
        after_number: int = 0,
        initial_delay_seconds: float = _INITIAL_DELAY_SECONDS,
        watches_tree: bool = False,
    ) -> Iterator[EventFollower]:
        """Yield a follower. With `watches_tree`, a change of the status or of a descendant also wakes it."""
        with contextlib.ExitStack() as stack:
            waiter = stack.enter_context(self._long_polls.subscribe_to_end(execution_id))
            follower = EventFollower(
                self._reader, self._long_polls, self._read_semaphore, waiter, execution_id, after_number
            )
            stack.callback(follower.close)
            stack.enter_context(
                self.timeline_poller.watch_execution(execution_id, follower.notify_changed, initial_delay_seconds)
            )
            if watches_tree:
                stack.enter_context(self.tree_poller.watch_execution(execution_id, follower.notify_tree_changed))
            yield follower

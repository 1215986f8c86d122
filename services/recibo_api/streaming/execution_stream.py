"""Streams an execution: tokens and updates come from NATS, and events and the end come from PostgreSQL.

The first frame is `start`; a rejected request raises its error instead. The last frame is `end`. A question or a need
for attention is an `event` frame and does not end the stream. A replica that is stopping raises `Unavailable`.
A `ping` frame is a keep-alive. With `watches_tree`, it instead means that the status or a descendant may have changed.
Callers check roles, and close a generator that they don't exhaust, for example with `contextlib.aclosing`.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator

from recibo_api.operations.execution_starter import ExecutionStarter, RequestMetadata
from recibo_api.readers.execution_reader import ExecutionReader
from recibo_api.streaming.event_follower import KEEP_ALIVE_SECONDS, EventFollower, FollowerRegistry, TimelinePage
from recibo_api.streaming.subscription_buffer import (
    LATE_SUBSCRIPTION_MESSAGE,
    LOST_FRAMES_MESSAGE,
    SubscriptionBuffer,
    subscribe_to_execution,
)
from recibo_contracts import http
from recibo_contracts.errors import Unavailable
from recibo_contracts.events import Event
from recibo_contracts.http import Frame
from recibo_contracts.ids import generate_execution_id
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.periodic_task import spawn_task

_EVENT_STREAM_INITIAL_DELAY_SECONDS = 0.02
# PostgreSQL can report the end before NATS delivers the last frames. The `end` frame waits this long for them,
# measured from a NATS ping that shows that the connection has no backlog.
_LAST_FRAME_TIMEOUT_SECONDS = 0.25
_NATS_PING_TIMEOUT_SECONDS = 3


class ExecutionStreamer:
    def __init__(
        self, bus: MessageBus, starter: ExecutionStarter, reader: ExecutionReader, followers: FollowerRegistry
    ) -> None:
        self._bus = bus
        self._starter = starter
        self._reader = reader
        self._followers = followers

    async def follow_events(
        self, execution_id: str, after_number: int, until_complete: bool
    ) -> AsyncGenerator[list[Event]]:
        """Yield the stored events after `after_number` in batches, as `EventFollower.follow_events` does."""
        with self._followers.open_follower(execution_id, after_number, _EVENT_STREAM_INITIAL_DELAY_SECONDS) as follower:
            async with contextlib.aclosing(follower.follow_events(until_complete)) as batches:
                async for events in batches:
                    yield events

    async def start_and_follow_execution(
        self, flow: str, body: http.Start, metadata: RequestMetadata, watches_tree: bool = False
    ) -> AsyncGenerator[Frame]:
        """Start `flow` and yield its frames. A repeated idempotency key follows the existing execution.

        The subscription precedes the commit, so no frame of a new execution is missed.
        """
        execution_id, body = generate_execution_id(), body.model_copy(update={"stream": True})
        async with subscribe_to_execution(self._bus, execution_id) as buffer:
            execution, is_created = await self._starter.start_execution(flow, body, metadata, execution_id=execution_id)
            del body  # The input may be large, and the stream may last long.
            frames = (
                self._generate_frames(buffer, execution, 0, watches_tree, is_late=False)
                if is_created
                else self.follow_execution(execution.execution_id, 0, watches_tree)
            )
            async with contextlib.aclosing(frames):
                async for frame in frames:
                    yield frame

    async def follow_execution(
        self, execution_id: str, after_number: int = 0, watches_tree: bool = False
    ) -> AsyncGenerator[Frame]:
        """Yield the tokens and updates that are published from now on, and the events after `after_number`."""
        async with subscribe_to_execution(self._bus, execution_id) as buffer:
            execution = await self._reader.get_execution(execution_id)
            is_late = execution.streamed and execution.status != "queued"
            frames = self._generate_frames(buffer, execution, after_number, watches_tree, is_late=is_late)
            async with contextlib.aclosing(frames):
                async for frame in frames:
                    yield frame

    async def _generate_frames(
        self,
        buffer: SubscriptionBuffer,
        execution: http.Execution,
        after_number: int,
        watches_tree: bool,
        *,
        is_late: bool,
    ) -> AsyncGenerator[Frame]:
        yield Frame(type="start", execution=execution)
        for frame in buffer.emit_gap(LATE_SUBSCRIPTION_MESSAGE) if is_late else ():
            yield frame
        with self._followers.open_follower(execution.execution_id, after_number, watches_tree=watches_tree) as follower:
            if execution.status in http.ENDED:
                follower.notify_ended()
            ended_execution, keep_alive_at = None, time.monotonic() + KEEP_ALIVE_SECONDS
            while ended_execution is None:
                poll_task = _poll_in_background(follower, buffer, keep_alive_at - time.monotonic())
                while not poll_task.done():
                    await buffer.wait_for_activity()
                    for frame in buffer.drain_frames():
                        yield frame
                events, ended_execution = poll_task.result()
                for event in events:
                    yield _build_event_frame(event)
                if is_keep_alive_due := time.monotonic() >= keep_alive_at:
                    keep_alive_at = time.monotonic() + KEEP_ALIVE_SECONDS
                if follower.has_tree_changed if watches_tree else is_keep_alive_due:
                    follower.has_tree_changed = False
                    yield Frame(type="ping")
        # A cancelled execution may have had no active run to publish a last message.
        missed_all_frames = is_late and execution.status in http.ENDED
        expects_last = ended_execution.streamed and ended_execution.status != "cancelled" and not missed_all_frames
        deadline = None
        while True:
            for frame in buffer.drain_frames():
                yield frame
            if buffer.is_complete or not expects_last or (deadline and time.monotonic() > deadline):
                break
            if deadline:
                await asyncio.sleep(0.01)
            else:
                with contextlib.suppress(Unavailable):
                    await self._bus.ping(_NATS_PING_TIMEOUT_SECONDS)
                deadline = time.monotonic() + _LAST_FRAME_TIMEOUT_SECONDS
        for frame in buffer.emit_gap(LOST_FRAMES_MESSAGE) if expects_last and not buffer.is_complete else ():
            yield frame
        yield Frame(type="end", execution=ended_execution)


def _poll_in_background(
    follower: EventFollower, buffer: SubscriptionBuffer, timeout_seconds: float
) -> asyncio.Task[TimelinePage]:
    """Poll in a separate task, so that a slow database delays no token.

    The task is not cancelled when the client disconnects, because a cancelled statement discards its connection.
    """

    def handle_completion(task: asyncio.Task[TimelinePage]) -> None:
        if not task.cancelled():
            task.exception()  # Mark the exception as retrieved, in case the client has disconnected.
        buffer.notify_activity()

    task = spawn_task(follower.poll_timeline(timeout_seconds))
    task.add_done_callback(handle_completion)
    return task


def _build_event_frame(event: Event) -> Frame:
    if event.type == "call.progress":
        return Frame(type="progress", text=event.detail["message"], event=event)
    return Frame(type="event", event=event)

"""Buffers an execution's NATS stream for one client. The buffer is bounded and ordered, and marks every loss."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from pydantic import ValidationError

from recibo_contracts import limits, messages
from recibo_contracts.http import Frame
from recibo_platform.messaging.encoding import decode_message
from recibo_platform.messaging.message_bus import NATS_CONNECTION_ERRORS, MessageBus
from recibo_platform.runtime.periodic_task import spawn_task

MAX_BUFFER_BYTES = limits.MIB
"""Above this size, the oldest frames of a slow client are dropped."""
LATE_SUBSCRIPTION_MESSAGE = "The execution started before this stream was opened."
LOST_FRAMES_MESSAGE = "Frames were lost: the reader was too slow, one was too large, or NATS was unavailable."
_RESET_FRAME = Frame(
    type="reset", text="The execution resumes from its last checkpoint, and its unfinished nodes run again."
)


class SubscriptionBuffer:
    def __init__(self) -> None:
        self._activity_event = asyncio.Event()
        self.is_complete = False
        """Whether the last message of the latest run has been received."""
        self._messages: deque[bytes] = deque()
        self._size_bytes = 0
        self._run_number = 0
        self._next_number = 0
        self._in_gap = False

    def append_message(self, data: bytes) -> None:
        self._messages.append(data)
        self._size_bytes += len(data)
        while self._size_bytes > MAX_BUFFER_BYTES:
            self._size_bytes -= len(self._messages.popleft())
        self._activity_event.set()

    def notify_activity(self) -> None:
        self._activity_event.set()

    async def wait_for_activity(self) -> None:
        """Wait until a message is appended or `notify_activity` is called."""
        await self._activity_event.wait()
        self._activity_event.clear()

    def drain_frames(self) -> Iterator[Frame]:
        """Yield only the frames that are buffered now, so that continuous tokens can't starve the stored events."""
        for _ in range(len(self._messages)):
            if self._messages:
                self._size_bytes -= len(data := self._messages.popleft())
                if isinstance(message := decode_message(messages.StreamMessage, data), messages.StreamMessage):
                    yield from self._decode_frames(message)

    def emit_gap(self, reason: str) -> Iterator[Frame]:
        if not self._in_gap:
            self._in_gap = True
            yield Frame(type="gap", text=reason)

    def _decode_frames(self, message: messages.StreamMessage) -> Iterator[Frame]:
        if (message.run, message.number) < (self._run_number, self._next_number):
            return
        if message.run > self._run_number:
            if message.resumed and (self._run_number or message.number == 0):
                self._in_gap = False
                yield _RESET_FRAME
            self._run_number, self._next_number = message.run, 0
        if message.number > self._next_number:
            yield from self.emit_gap(LOST_FRAMES_MESSAGE)
        self._next_number, self.is_complete = message.number + 1, message.last
        if message.frame:
            try:
                frame = Frame.model_validate_json(message.frame)
            except ValidationError:
                yield from self.emit_gap(LOST_FRAMES_MESSAGE)
            else:
                self._in_gap = False
                yield frame


@contextlib.asynccontextmanager
async def subscribe_to_execution(bus: MessageBus, execution_id: str) -> AsyncIterator[SubscriptionBuffer]:
    """Yield a buffer of the execution's stream. Without NATS it stays empty, and the client gets a `gap` frame."""
    buffer, subscription = SubscriptionBuffer(), None

    async def handle_message(message: Msg) -> None:
        buffer.append_message(message.data)

    with contextlib.suppress(*NATS_CONNECTION_ERRORS):
        subscription = await bus.client.subscribe(bus.subjects.get_stream_subject(execution_id), cb=handle_message)
    try:
        yield buffer
    finally:
        if subscription:
            spawn_task(unsubscribe_quietly(subscription))  # A response that is being cancelled can't await anything.


async def unsubscribe_quietly(subscription: Subscription) -> None:
    with contextlib.suppress(*NATS_CONNECTION_ERRORS):
        await subscription.unsubscribe()

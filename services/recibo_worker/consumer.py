"""A JetStream pull consumer that requests at most one delegation for each free slot.

Each delegation is dispatched as soon as it arrives. nats-py's `fetch` is unsuitable, because it withholds the first
message until the batch is full or the request expires.
"""

import time
from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.periodic_task import PeriodicTask

PULL_INTERVAL_SECONDS = 1.0
"""All pending pull requests expire together, so a lost message skews the pending count for at most this interval."""


class PullConsumer:
    def __init__(
        self,
        bus: MessageBus,
        capability: str,
        count_free_slots: Callable[[], int],
        handle_message: Callable[[Msg], Awaitable[None]],
    ) -> None:
        self.loop = PeriodicTask("pull", self._request_messages, lambda: self._seconds_until_expiry)
        self._bus = bus
        self._count_free_slots = count_free_slots
        self._handle_message = handle_message
        self._pull_subject = f"$JS.API.CONSUMER.MSG.NEXT.{bus.subjects.stream_name}.{capability}"
        self._inbox = bus.client.new_inbox()
        self._subscription: Subscription | None = None
        self._pending_count = 0
        self._expires_at = 0.0
        self._seconds_until_expiry = PULL_INTERVAL_SECONDS

    async def open(self) -> None:
        self._subscription = await self._bus.client.subscribe(self._inbox, cb=self._receive_message)

    async def close(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription:
            await self._bus.unsubscribe(subscription)

    async def _request_messages(self) -> None:
        now = time.monotonic()
        if now >= self._expires_at - 0.005:
            self._pending_count, self._expires_at = 0, now + PULL_INTERVAL_SECONDS
        batch_size = self._count_free_slots() - self._pending_count
        if self._subscription and batch_size > 0 and batch_size >= self._pending_count:
            self._pending_count += batch_size
            request = b'{"batch":%d,"expires":%d}' % (batch_size, (self._expires_at - now) * 1e9)
            await self._bus.publish(self._pull_subject, request, self._inbox)
        self._seconds_until_expiry = max(self._expires_at - now, 0.001)

    async def _receive_message(self, message: Msg) -> None:
        # Only messages from JetStream are acknowledged, even if another client publishes to this inbox.
        if message.reply.startswith("$JS.ACK."):
            self._pending_count = max(self._pending_count - 1, 0)
            await self._handle_message(message)
        # A status other than 408 (request expired) means that the queue is missing or is moving to another server.
        elif (message.headers or {}).get("Status") != "408":
            self._expires_at = min(self._expires_at, time.monotonic() + 0.2)
            self.loop.trigger()

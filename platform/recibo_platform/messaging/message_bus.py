"""The NATS message bus, for delegations, notifications and requests. Callers must tolerate the loss of any message."""

import asyncio
import contextlib
import functools
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from recibo_contracts import limits, messages
from recibo_contracts.calls.models import Receipt
from recibo_contracts.errors import SetupError, Unavailable
from recibo_contracts.ids import get_execution_id
from recibo_platform.config.connection_urls import PASSWORD_ESCAPE_ADVICE, is_ambiguous_url
from recibo_platform.config.settings import Settings
from recibo_platform.messaging.encoding import decode_message, encode_message
from recibo_platform.messaging.nats_client import ResilientNatsClient
from recibo_platform.observability.logging import log

# These modules import FastStream, which workers and the CLI do not need.
lazy from recibo_platform.messaging.broker import IncomingMessage, Route, RouteBroker
lazy from recibo_platform.messaging.middleware import DeadLetterMiddleware, InvalidMessageHandler

EMPTY_NOTIFICATION = messages.Notification(v=messages.SCHEMA_VERSION)
# uvloop raises RuntimeError for a write to a connection that has just been closed.
NATS_CONNECTION_ERRORS = (nats.errors.Error, OSError, RuntimeError)
_MAX_REPORTED_ERRORS = 5
# These topics have a message for each call or each execution.
_FREQUENT_TOPIC_PREFIXES = ("host.", "ended")
_INVALID_URL_MESSAGE = f"RECIBO_NATS_URL is not a URL such as nats://user:password@host:4222. {PASSWORD_ESCAPE_ADVICE}"


class MessageBus:
    """A NATS connection and the subjects of one workspace."""

    def __init__(self, client: Client, subjects: messages.Subjects) -> None:
        self.client = client
        self.subjects = subjects
        self._reconnect_listeners: list[Callable[[], None]] = []

    @functools.cached_property
    def broker(self) -> RouteBroker:
        """The FastStream broker that shares this connection."""
        return RouteBroker(self.client)

    def add_reconnect_listener(self, listener: Callable[[], None]) -> None:
        """Call `listener` each time that the client reconnects."""
        self._reconnect_listeners.append(listener)

    async def handle_reconnect(self) -> None:
        log.info("reconnected to NATS")
        for listener in self._reconnect_listeners:
            listener()

    async def publish(self, subject: str, data: bytes, reply: str = "", headers: dict[str, str] | None = None) -> None:
        """Publish `data`, or drop it if the client is disconnected.

        A delegation that was buffered during an outage would duplicate the one that the outbox relay republishes.
        """
        if self.client.is_connected:
            with contextlib.suppress(*NATS_CONNECTION_ERRORS):
                await self.client.publish(subject, data, reply, headers)

    async def publish_delegation(self, receipt: Receipt, queued_at: float) -> None:
        """Publish a call to its capability's work queue, with the trace context and ids as headers."""
        message = messages.Delegation(
            v=messages.SCHEMA_VERSION,
            call=receipt.id,
            queued_at=queued_at,
            is_possible_poison_message=receipt.is_possible_poison_message,
            input_memory_bytes=receipt.input_memory_bytes or 0,
        )
        subject = self.subjects.get_work_subject(receipt.name)
        await self.publish(subject, encode_message(message), headers=build_delegation_headers(receipt))

    async def publish_notification(self, topic: str, notification: messages.Notification = EMPTY_NOTIFICATION) -> None:
        await self.publish(self.subjects.get_notification_subject(topic), encode_message(notification))

    async def subscribe_to_notifications(
        self,
        topic: str,
        on_notification: Callable[[messages.Notification], None],
        on_invalid_message: InvalidMessageHandler,
        group: str = "",
    ) -> Subscription:
        """Subscribe to the notifications for `topic`.

        Args:
            topic: The topic that is passed to `publish_notification`.
            on_notification: Receives each valid notification.
            on_invalid_message: Receives the subject and the dead-letter record of each invalid message.
            group: A NATS queue group. If it is empty, every subscriber receives every notification.
        """
        return await self.broker.subscribe(
            self.build_notification_route(topic, on_notification, on_invalid_message, group)
        )

    def build_notification_route(
        self,
        topic: str,
        on_notification: Callable[[messages.Notification], None],
        on_invalid_message: InvalidMessageHandler,
        group: str = "",
    ) -> Route[messages.Notification]:
        """Return the route for `subscribe_to_notifications`, which documents the arguments."""

        async def handle_notification(notification: messages.Notification, _message: IncomingMessage) -> None:
            on_notification(notification)

        return Route(
            subject=self.subjects.get_notification_subject(topic),
            queue_group=group,
            message_type=messages.Notification,
            handler=handle_notification,
            middlewares=[functools.partial(DeadLetterMiddleware, record_dead_letter=on_invalid_message)],
            channel_name="hint",
            description="A notification that work is available or has ended. Receivers also poll PostgreSQL.",
            bypasses_faststream=topic.startswith(_FREQUENT_TOPIC_PREFIXES),
        )

    async def unsubscribe(self, subscription: Subscription) -> None:
        """Drain `subscription`: stop new deliveries, and process in-flight messages for up to 1 second."""
        with contextlib.suppress(*NATS_CONNECTION_ERRORS):
            if self.client.is_connected:
                await asyncio.wait_for(subscription.drain(), 1)  # type: ignore[no-untyped-call]

    async def ping(self, timeout: int = 1) -> None:
        """Raise `Unavailable` unless the server responds within `timeout` seconds."""
        try:
            await self.client.flush(timeout)
        except NATS_CONNECTION_ERRORS:
            raise Unavailable(f"NATS did not respond to a ping within {timeout} s.") from None
        if not self.client.is_connected:
            raise Unavailable("NATS is not connected.")

    async def request[M: messages.BusMessage](self, subject: str, data: bytes, model: type[M], timeout: float) -> M:
        """Send `data` to `subject` and return the reply, parsed as `model`.

        Raises:
            Unavailable: The client is disconnected, or no valid reply arrived within `timeout` seconds.
        """
        if not self.client.is_connected:
            raise Unavailable("NATS is not connected.")
        try:
            reply = decode_message(model, (await self.client.request(subject, data, timeout)).data)
        except NATS_CONNECTION_ERRORS as error:
            raise Unavailable(f"The ledger did not reply ({error}).") from None
        if isinstance(reply, messages.InvalidMessage):
            raise Unavailable(reply.reason)
        return reply


def build_delegation_headers(receipt: Receipt) -> dict[str, str]:
    """Return the trace context and the ids of a call as NATS headers."""
    ids = quote(receipt.conversation_id), get_execution_id(receipt.id), receipt.id
    values = receipt.traceparent, receipt.tracestate, str(messages.SCHEMA_VERSION), *ids
    return {name: value for name, value in zip(messages.DELEGATION_HEADERS, values, strict=True) if value}


def is_undelivered_notice(message: Msg) -> bool:
    """Return whether `message` is the server's reply to a message that had no subscriber, and so was not delivered."""
    return (message.headers or {}).get("Status") == "503"


def _decode_credentials(server: str) -> dict[str, Any]:
    """Return percent-decoded credentials as `connect` options, because nats-py does not decode those in a URL."""
    url = urlsplit(server)
    user, password = url.username or "", url.password or ""
    return {"user": unquote(user), "password": unquote(password)} if password and "%" in user + password else {}


@contextlib.asynccontextmanager
async def connect_message_bus(
    settings: Settings, workspace: str, capability: str | None = None
) -> AsyncIterator[MessageBus]:
    """Connect to NATS. After the first connection, the client reconnects indefinitely.

    Args:
        settings: Provides the server URLs and `connect_timeout`.
        workspace: The workspace name, which scopes every subject.
        capability: A worker's capability, which selects the inbox prefix that its NATS user may subscribe to.

    Raises:
        SetupError: A URL is invalid, no server accepted the connection in time, or `max_payload` is below 1 MB.
    """
    servers = [server.strip() for server in settings.get_server_url("nats").split(",")]
    if any(map(is_ambiguous_url, servers)):
        raise SetupError(_INVALID_URL_MESSAGE)
    random.shuffle(servers)
    bus = MessageBus(ResilientNatsClient(), messages.Subjects(workspace))
    last_logged_at = time.monotonic()
    # Several distinct errors are reported, because a rejected login may appear as a connection reset on the next
    # attempt.
    error_messages: list[str] = []

    async def on_error(error: Exception) -> None:
        nonlocal last_logged_at
        error_message = (getattr(error, "strerror", None) or str(error) or type(error).__name__).removeprefix("nats: ")
        if error_message not in error_messages and len(error_messages) < _MAX_REPORTED_ERRORS:
            error_messages.append(error_message)
        if time.monotonic() - last_logged_at > max(settings.connect_timeout + 1, 10):
            last_logged_at = time.monotonic()
            log.warning("NATS error", reason=error_message)

    try:
        async with asyncio.timeout(settings.connect_timeout):
            await bus.client.connect(
                servers,
                name=f"recibo-{workspace}",
                inbox_prefix=bus.subjects.get_inbox_prefix(capability) if capability else f"_INBOX.recibo-{workspace}",
                error_cb=on_error,
                reconnected_cb=bus.handle_reconnect,
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.2,  # type: ignore[arg-type]
                # These values make the client fail over from an unresponsive server before a lease expires.
                ping_interval=1,
                max_outstanding_pings=2,
                dont_randomize=True,
                pending_size=64 * limits.MIB,
                **_decode_credentials(servers[0]),
            )
    except TimeoutError:
        addresses = ", ".join(
            urlsplit(server).netloc.rpartition("@")[2] or "the configured address" for server in servers
        )
        reason = "; ".join(error_messages) or "no response"
        raise SetupError(f"Can't reach NATS at {addresses} (RECIBO_NATS_URL): {reason}.") from None
    except nats.errors.Error, ValueError:
        raise SetupError(_INVALID_URL_MESSAGE) from None
    try:
        if bus.client.max_payload < 1_000_000:
            raise SetupError(f"NATS limits messages to {bus.client.max_payload:,} bytes. Set its max_payload to 1MB.")
        yield bus
    finally:
        with contextlib.suppress(*NATS_CONNECTION_ERRORS):
            await bus.client.close()

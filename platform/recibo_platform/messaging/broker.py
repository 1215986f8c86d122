"""Subscribes typed message handlers with FastStream, on the process's existing NATS connection."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast, override

from faststream import BaseMiddleware, StreamMessage
from faststream.nats import NatsBroker, NatsRouter
from faststream.nats.subscriber.usecases import LogicSubscriber
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from recibo_contracts import messages
from recibo_platform.messaging.encoding import decode_message

type MiddlewareFactory = Callable[..., BaseMiddleware]


class IncomingMessage(StreamMessage[Msg]):
    """A received message, as middleware and handlers see it.

    Attributes:
        payload: The parsed body, or the reason why the body is invalid.
        dead_letters: The records that `DeadLetterMiddleware` stores after the message has been handled.
    """

    def __init__(self, raw_message: Msg, message_type: type[messages.BusMessage]) -> None:
        # Recibo does not use correlation ids. Without one, FastStream generates a UUID for every message.
        super().__init__(raw_message, raw_message.data, reply_to=raw_message.reply, correlation_id="unused")
        self.subject = raw_message.subject
        self.payload = decode_message(message_type, raw_message.data)
        self.dead_letters: list[messages.InvalidMessage] = []

    def add_dead_letters(self, *dead_letters: messages.InvalidMessage) -> None:
        self.dead_letters += dead_letters


@dataclass(frozen=True, kw_only=True)
class Route[M: messages.BusMessage]:
    """A subject, its message types and its handler."""

    subject: str
    """A `{name}` token matches any one token, and is a channel parameter in the AsyncAPI document."""
    queue_group: str = ""
    """If this is empty, every subscriber receives every message."""
    message_type: type[M]
    reply_type: type[messages.BusMessage] | None = None
    handler: Callable[[M, IncomingMessage], Awaitable[messages.BusMessage | None]]
    middlewares: Sequence[MiddlewareFactory] = ()
    """Middleware factories, outermost first. Only `consume_scope` may be overridden."""
    channel_name: str
    """The name in the AsyncAPI document."""
    description: str
    bypasses_faststream: bool = False
    """Whether a nats-py callback runs the middleware and the handler, without FastStream's per-message processing.

    That processing (exit stacks, context scopes and log context) costs about 90 microseconds of CPU for each message,
    even with logging and dependency injection disabled. Set this only for a subject that every call uses.
    """


class RouteBroker(NatsBroker):
    """A FastStream broker that borrows `client`.

    `NatsBroker.stop` would close the connection, and discard the messages that a subscription has buffered. Callers
    pass the result of `subscribe` to `MessageBus.unsubscribe` instead.
    """

    def __init__(self, client: Client) -> None:
        super().__init__(logger=None, apply_types=False)
        self._client = client

    @override
    async def _connect(self) -> Client:
        # FastStream has no public option for an existing client, and its own would lack the workarounds of
        # `ResilientNatsClient`.
        self.config.connect(self._client)
        return self._client

    def add_route[M: messages.BusMessage](self, route: Route[M]) -> LogicSubscriber[Msg]:
        """Register `route` as a FastStream subscriber, and return the subscriber without starting it."""

        async def parse_message(raw_message: Msg) -> IncomingMessage:
            return IncomingMessage(raw_message, route.message_type)

        async def handle_payload(payload: M) -> messages.BusMessage | None:
            return await route.handler(payload, self.context.get_local("message"))

        # FastStream derives the AsyncAPI payload schema from this annotation.
        handle_payload.__annotations__ = {"payload": route.message_type}
        router = NatsRouter(middlewares=route.middlewares)
        subscriber = router.subscriber(
            route.subject,
            queue=route.queue_group,
            parser=parse_message,
            decoder=_get_payload,
            no_reply=True,  # `ReplyMiddleware` sends replies.
            title=route.channel_name,
            description=route.description,
        )
        subscriber(handle_payload)
        self.include_router(router)
        return subscriber

    async def subscribe[M: messages.BusMessage](self, route: Route[M]) -> Subscription:
        """Register `route` and start to receive its messages."""
        subscriber = self.add_route(route)
        if route.bypasses_faststream:
            return await self._client.subscribe(
                subscriber.subject.broker_address, route.queue_group, functools.partial(self._dispatch_directly, route)
            )
        await self.connect()
        await subscriber.start()
        return cast(Subscription, subscriber.subscription)

    async def _dispatch_directly(self, route: Route[Any], raw_message: Msg) -> None:
        message, context = IncomingMessage(raw_message, route.message_type), self.context
        call_next: Callable[..., Awaitable[Any]] = functools.partial(route.handler, message.payload)
        for create_middleware in reversed(route.middlewares):
            call_next = functools.partial(create_middleware(raw_message, context=context).consume_scope, call_next)
        await call_next(message)


async def _get_payload(message: IncomingMessage) -> object:
    return message.payload

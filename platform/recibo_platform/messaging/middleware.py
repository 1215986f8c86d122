"""The FastStream middleware that several services use: dead-lettering and replies."""

from collections.abc import Awaitable, Callable
from typing import Any, override

from faststream import BaseMiddleware, ContextRepo
from nats.aio.msg import Msg

from recibo_contracts import messages
from recibo_platform.messaging.broker import IncomingMessage
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.observability.logging import log

type InvalidMessageHandler = Callable[[str, messages.InvalidMessage], Awaitable[None]]
type CallNext = Callable[[IncomingMessage], Awaitable[Any]]


def get_capability(message: IncomingMessage) -> str:
    """Return the capability token of a worker's subject, which NATS permissions restrict to its own capability."""
    return message.subject.split(".")[-2]


class RouteMiddleware(BaseMiddleware):
    """Middleware for a `Route`, whose messages are always instances of `IncomingMessage`."""

    @override
    def consume_scope(self, call_next: CallNext, msg: Any) -> Any:
        return self.process_message(call_next, msg)

    async def process_message(self, call_next: CallNext, message: IncomingMessage) -> None:
        """Handle `message`, and pass it to `call_next` unless it is rejected."""
        raise NotImplementedError


class DeadLetterMiddleware(RouteMiddleware):
    """Withholds an invalid message from the handler, and stores the dead letters of each message.

    Dead letters are stored after the inner middleware has sent the reply, so that they do not delay it.
    """

    def __init__(self, raw_message: Msg, /, *, context: ContextRepo, record_dead_letter: InvalidMessageHandler) -> None:
        super().__init__(raw_message, context=context)
        self._record_dead_letter = record_dead_letter

    @override
    async def process_message(self, call_next: CallNext, message: IncomingMessage) -> None:
        try:
            if isinstance(message.payload, messages.InvalidMessage):
                message.add_dead_letters(message.payload)
            else:
                await call_next(message)
            for dead_letter in message.dead_letters:
                await self._record_dead_letter(message.subject, dead_letter)
        except Exception:  # FastStream would discard the exception, because its logger is disabled.
            log.exception("message handler failed", subject=message.subject)


class ReplyMiddleware(RouteMiddleware):
    """Publishes the handler's result to the reply subject, which an outer middleware must have checked.

    FastStream's own replies would add headers, and would be buffered while the client is disconnected.
    """

    def __init__(
        self, raw_message: Msg, /, *, context: ContextRepo, publish: Callable[[str, bytes], Awaitable[None]]
    ) -> None:
        super().__init__(raw_message, context=context)
        self._publish = publish

    @override
    async def process_message(self, call_next: CallNext, message: IncomingMessage) -> None:
        await self._publish(message.reply_to, encode_message(await call_next(message)))

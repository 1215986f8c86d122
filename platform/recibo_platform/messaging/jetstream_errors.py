"""Translates the errors of JetStream requests."""

import contextlib
from collections.abc import Iterator

from nats.js.errors import APIError

from recibo_contracts.errors import Unavailable
from recibo_platform.messaging.message_bus import NATS_CONNECTION_ERRORS, MessageBus


@contextlib.contextmanager
def translate_jetstream_errors(bus: MessageBus) -> Iterator[None]:
    """Raise `Unavailable` if `bus` is disconnected, or if a JetStream request in the block fails."""
    if not bus.client.is_connected:
        raise Unavailable("NATS is not connected.")
    try:
        yield
    except NATS_CONNECTION_ERRORS as error:
        reason = (error.description or "no response") if isinstance(error, APIError) else str(error)
        raise Unavailable(f"NATS JetStream is not available: {reason.removeprefix('nats: ')}.") from None

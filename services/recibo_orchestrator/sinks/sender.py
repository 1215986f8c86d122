"""Passes events to one sink's transport, and tracks the pause that the destination has asked for."""

import asyncio
import time
from typing import Any

from recibo_contracts.errors import describe_error
from recibo_contracts.events import ExecutionEvent
from recibo_orchestrator.sinks.transports import EventTransport, SinkPaused


class SinkSender:
    def __init__(self, transport: EventTransport, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._transport = transport
        self._paused_until = 0.0

    @property
    def pause_seconds(self) -> float:
        """The remaining time in which no delivery may start. It is infinite for a disabled sink."""
        return max(self._paused_until - time.monotonic(), 0)

    async def send_event(self, fields: dict[str, Any]) -> str | None:
        """Pass the event with `fields` to the transport. Return an error message, or None on success."""
        try:
            async with asyncio.timeout(self.timeout_seconds) as timeout:
                await self._transport(ExecutionEvent.model_validate(fields))
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            if isinstance(error, SinkPaused):
                self._paused_until = max(self._paused_until, time.monotonic() + error.seconds)
            return f"No response within {self.timeout_seconds:g} s." if timeout.expired() else describe_error(error)
        return None

"""Tells workers which of their results are committed, and the ledger how long those calls took."""

import asyncio
import itertools
from collections import defaultdict

from recibo_contracts import messages
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.periodic_task import spawn_task

_FLUSH_DELAY_SECONDS = 0.1
"""No call waits for these messages, so they are batched. A worker waits ten times as long for an acknowledgement."""
_MAX_TOKENS_PER_MESSAGE = 10_000

type WorkerAddress = tuple[str, str]
"""A capability and a worker id."""


class AcknowledgementSender:
    def __init__(self, bus: MessageBus) -> None:
        self._bus = bus
        self._committed_tokens: dict[WorkerAddress, list[str]] = defaultdict(list)
        self._durations: dict[str, list[float]] = defaultdict(list)

    def acknowledge_result(self, worker: WorkerAddress, token: str, call_seconds: float) -> None:
        if not self._committed_tokens:
            asyncio.get_running_loop().call_later(
                _FLUSH_DELAY_SECONDS, lambda: spawn_task(self.send_pending_messages())
            )
        self._committed_tokens[worker].append(token)
        self._durations[worker[0]].append(call_seconds)

    def decline_result(self, worker: WorkerAddress, token: str) -> None:
        """Tell the worker at once to report the result to the ledger."""
        message = messages.ResultAcknowledgement(v=messages.SCHEMA_VERSION, declined_tokens=(token,))
        spawn_task(self._publish_acknowledgement(worker, message))

    async def send_pending_messages(self) -> None:
        committed_tokens, self._committed_tokens = self._committed_tokens, defaultdict(list)
        durations, self._durations = self._durations, defaultdict(list)
        for worker, tokens in committed_tokens.items():
            for batch in itertools.batched(tokens, _MAX_TOKENS_PER_MESSAGE, strict=False):
                await self._publish_acknowledgement(
                    worker, messages.ResultAcknowledgement(v=messages.SCHEMA_VERSION, committed_tokens=batch)
                )
        if durations:
            call_durations = {name: tuple(seconds) for name, seconds in durations.items()}
            await self._bus.publish_notification(
                "durations", messages.Notification(v=messages.SCHEMA_VERSION, call_durations=call_durations)
            )

    async def _publish_acknowledgement(self, worker: WorkerAddress, message: messages.ResultAcknowledgement) -> None:
        subject = self._bus.subjects.get_worker_subject(worker[0], "acknowledgement", worker[1])
        await self._bus.publish(subject, encode_message(message))

"""Tells orchestrators to run the executions that were inserted with an owner."""

import contextlib
import itertools
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from nats.aio.msg import Msg

from recibo_contracts import messages
from recibo_contracts.errors import Unavailable
from recibo_platform.database.connection import Database
from recibo_platform.engine.executions.release import release_executions
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus, is_undelivered_notice
from recibo_platform.runtime.periodic_task import spawn_task

MAX_INLINE_BYTES = 4096
"""The orchestrator reads a larger input and context from the database."""
_MAX_BATCH_SIZE = 64
"""This many executions fit one message, even with inline values and names that JSON escaping enlarges."""
_NOTICE_TIMEOUT_SECONDS = 2.0


async def release_unstarted_executions(
    database: Database, bus: MessageBus, execution_ids: Iterable[str], start_token: str
) -> None:
    """Make executions runnable whose owner will not start them. After a failure, polls and lease expiry do that."""
    with contextlib.suppress(Unavailable):
        await release_executions(database, [(id, start_token) for id in execution_ids])
        await bus.publish_notification("runnable")


class EagerStartSender:
    def __init__(self, database: Database, bus: MessageBus) -> None:
        self._database = database
        self._bus = bus
        self._inbox = bus.client.new_inbox()
        self._message_numbers = itertools.count()
        self._recent_messages: OrderedDict[str, tuple[float, str, list[str]]] = OrderedDict()
        """The monotonic time, the start token and the execution ids, by reply subject."""

    @property
    def is_available(self) -> bool:
        return self._bus.client.is_connected

    async def subscribe_to_notices(self) -> None:
        await self._bus.client.subscribe(f"{self._inbox}.*", cb=self._handle_undelivered_start)

    async def send_start(self, owner: str, start_token: str, executions: Sequence[messages.AssignedExecution]) -> None:
        now = time.monotonic()
        while self._recent_messages and next(iter(self._recent_messages.values()))[0] < now - _NOTICE_TIMEOUT_SECONDS:
            self._recent_messages.popitem(last=False)
        for batch in itertools.batched(executions, _MAX_BATCH_SIZE, strict=False):
            mac = messages.compute_start_mac(start_token, batch)
            message = messages.EagerStart(v=messages.SCHEMA_VERSION, executions=batch, mac=mac)
            reply_subject = f"{self._inbox}.{next(self._message_numbers)}"
            self._recent_messages[reply_subject] = now, start_token, [execution.id for execution in batch]
            subject = self._bus.subjects.get_notification_subject(f"start.{owner}")
            await self._bus.publish(subject, encode_message(message), reply_subject)

    async def _handle_undelivered_start(self, message: Msg) -> None:
        """Release the executions of an orchestrator that is not subscribed, without waiting for its lease to expire."""
        if is_undelivered_notice(message) and (entry := self._recent_messages.pop(message.subject, None)):
            _, start_token, execution_ids = entry
            spawn_task(release_unstarted_executions(self._database, self._bus, execution_ids, start_token))

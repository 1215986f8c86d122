"""Republishes the calls in the outbox whose JetStream messages were lost.

Each queue is FIFO, and each message contains the time at which its call was queued. A call's message is therefore lost
if the call was queued before the message at the head of the queue, or if the queue is empty. Only those calls are
republished, so a long backlog does not produce duplicates.
"""

from recibo_contracts import messages
from recibo_ledger.dispatch.jetstream import JetStreamQueues
from recibo_platform.database import queries
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.calls.receipts import parse_or_quarantine
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask

MAX_PUBLISH_DELAY_SECONDS = 2.0
"""The maximum expected time between queueing a call and the arrival of its message in JetStream."""
RECHECK_DELAY_SECONDS = 1.0
"""A call's queue time is the start of its commit, so its message seems lost for the duration of a slow commit."""
_BATCH_SIZE = 1000


class OutboxRelay:
    def __init__(self, call_service: CallService, queues: JetStreamQueues) -> None:
        self._bus = call_service.bus
        self._database = call_service.database
        self._queues = queues
        self._missing_since: dict[str, float] = {}
        self._poll_interval_seconds = RECHECK_DELAY_SECONDS
        self.loop = PeriodicTask("outbox relay", self._republish_lost_calls, lambda: self._poll_interval_seconds)

    def recheck_queues(self) -> None:
        """Recreate missing queues and check for lost messages now, because NATS may have lost its data."""
        self._queues.mark_not_ready()
        self.loop.trigger()

    async def _republish_lost_calls(self) -> None:
        if not self._queues.is_ready:
            await self._queues.create_missing()
        queues = await queries.calls.list_queue_ages(self._database, names=self._queues.capability_names)
        self._poll_interval_seconds = (
            RECHECK_DELAY_SECONDS / 2 if any(queue.oldest_queued_at for queue in queues) else MAX_PUBLISH_DELAY_SECONDS
        )
        for queue in queues:
            is_overdue = (
                queue.oldest_queued_at is not None and queue.oldest_queued_at < queue.now - MAX_PUBLISH_DELAY_SECONDS
            )
            cutoff = await self._compute_loss_cutoff(queue.name, queue.now) if is_overdue else 0
            if queue.oldest_queued_at is None or not is_overdue or queue.oldest_queued_at >= cutoff:
                self._missing_since.pop(queue.name, None)
            elif queue.now >= self._missing_since.setdefault(queue.name, queue.now) + RECHECK_DELAY_SECONDS:
                await self._republish_calls(queue.name, cutoff)
                del self._missing_since[queue.name]

    async def _compute_loss_cutoff(self, name: str, now: float) -> float:
        """Return the Unix time before which every queued call of capability `name` has lost its message."""
        head = await self._queues.peek_oldest_message(name)
        if head is None:
            return now - MAX_PUBLISH_DELAY_SECONDS
        if isinstance(head, messages.Delegation) and head.queued_at <= now + MAX_PUBLISH_DELAY_SECONDS:
            return min(head.queued_at, now) - MAX_PUBLISH_DELAY_SECONDS
        return 0  # An invalid message at the head gives no cutoff until a worker removes it.

    async def _republish_calls(self, name: str, cutoff: float) -> None:
        while rows := await queries.calls.requeue_calls(
            self._database, name=name, queued_before=cutoff, limit=_BATCH_SIZE
        ):
            log.info("republishing lost delegations", agent_id=name, calls=len(rows))
            for row in rows:
                if receipt := await parse_or_quarantine(self._database, row.receipt, row.id):
                    await self._bus.publish_delegation(receipt, row.now)

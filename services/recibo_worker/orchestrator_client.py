"""The worker's messages to orchestrators: its credits, and the results of their direct grants."""

import math
import time
from collections.abc import Callable

from recibo_contracts import limits, messages
from recibo_contracts.calls.direct_dispatch import allows_direct_dispatch
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.periodic_task import PeriodicTask, spawn_task
from recibo_worker.ledger_client import MAX_REQUEST_BYTES, LedgerClient, estimate_max_bytes

OFFER_INTERVAL_SECONDS = 0.5
ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 1.0
"""A result that is not acknowledged in this time is reported to the ledger, at the next offer."""
_ACTIVE_ORCHESTRATOR_SECONDS = 2.0
"""The free slots are divided among the orchestrators that have sent a grant within this time."""


class OrchestratorClient:
    def __init__(
        self,
        bus: MessageBus,
        capability: str,
        worker_id: str,
        worker_policy: messages.WorkerPolicy,
        ledger_client: LedgerClient,
        count_offered_slots: Callable[[], int],
    ) -> None:
        # This runs on the handlers' event loop, so a worker whose loop is blocked stops offering credits.
        self.offer_loop = PeriodicTask("credits", self._publish_offer, OFFER_INTERVAL_SECONDS)
        self.allows_direct_dispatch = allows_direct_dispatch(worker_policy.kind, worker_policy.policy)
        self._bus = bus
        self._capability = capability
        self._worker_id = worker_id
        self._worker_policy = worker_policy
        self._ledger_client = ledger_client
        self._count_offered_slots = count_offered_slots
        self._last_grant_times: dict[str, float] = {}
        self._unsent_results: dict[str, list[messages.AttemptReport]] = {}
        """By orchestrator id. An empty list sends only credits."""
        self._unacknowledged_results: dict[str, tuple[float, messages.AttemptReport]] = {}
        """The monotonic time and the report, by attempt token."""

    def record_grant(self, orchestrator_id: str) -> None:
        self._last_grant_times[orchestrator_id] = time.monotonic()

    def send_result(self, orchestrator_id: str, report: messages.AttemptReport) -> None:
        """Send the success `report`, and retain it until the orchestrator or the ledger has committed it."""
        self._unacknowledged_results[report.token] = time.monotonic(), report
        self.send_credits(orchestrator_id)
        self._unsent_results[orchestrator_id].append(report)

    def send_credits(self, orchestrator_id: str) -> None:
        """Send the current credits at the event loop's next iteration, together with the results until then."""
        if not self._unsent_results:
            spawn_task(self._publish_replies())
        self._unsent_results.setdefault(orchestrator_id, [])

    def handle_acknowledgement(self, acknowledgement: messages.ResultAcknowledgement) -> None:
        for token in acknowledgement.committed_tokens:
            self._unacknowledged_results.pop(token, None)
        for token in acknowledgement.declined_tokens:
            self._report_to_ledger(token)

    def report_unacknowledged_results(self, min_age_seconds: float) -> None:
        cutoff = time.monotonic() - min_age_seconds
        for token in [token for token, (sent_at, _) in self._unacknowledged_results.items() if sent_at <= cutoff]:
            self._report_to_ledger(token)

    def _report_to_ledger(self, token: str) -> None:
        if entry := self._unacknowledged_results.pop(token, None):
            self._ledger_client.enqueue_report(entry[1])

    async def _publish_offer(self) -> None:
        self.report_unacknowledged_results(ACKNOWLEDGEMENT_TIMEOUT_SECONDS)
        cutoff = time.monotonic() - _ACTIVE_ORCHESTRATOR_SECONDS
        self._last_grant_times = {id: at for id, at in self._last_grant_times.items() if at > cutoff}
        if self.allows_direct_dispatch:
            await self._publish_credits(None, [])

    async def _publish_replies(self) -> None:
        results_by_orchestrator, self._unsent_results = self._unsent_results, {}
        for orchestrator_id, results in results_by_orchestrator.items():
            batch: list[messages.AttemptReport] = []
            batch_bytes = 0
            for report in results:
                report_bytes = estimate_max_bytes(report)
                if len(batch) == limits.MAX_ITEMS_PER_MESSAGE or batch_bytes + report_bytes > MAX_REQUEST_BYTES:
                    await self._publish_credits(orchestrator_id, batch)
                    batch, batch_bytes = [], 0
                batch.append(report)
                batch_bytes += report_bytes
            await self._publish_credits(orchestrator_id, batch)

    async def _publish_credits(self, orchestrator_id: str | None, results: list[messages.AttemptReport]) -> None:
        """Publish to one orchestrator, or to all of them if `orchestrator_id` is None."""
        message = messages.WorkerCredits(
            v=messages.SCHEMA_VERSION,
            worker=self._worker_id,
            credits=math.ceil(self._count_offered_slots() / max(len(self._last_grant_times), 1)),
            clock=time.monotonic(),
            worker_policy=None if orchestrator_id else self._worker_policy,
            results=tuple(results),
        )
        subject = self._bus.subjects.get_ledger_subject(self._capability, "credits", orchestrator_id)
        await self._bus.publish(subject, encode_message(message))

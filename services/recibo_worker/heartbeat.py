"""Renews the worker's lease, and reports the attempts that a stalled worker can't start.

Heartbeats use a separate thread and connection, which a handler cannot block.
"""

import asyncio
import time

from recibo_contracts import messages
from recibo_contracts.calls.direct_dispatch import build_not_started_report
from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.config.settings import Settings
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus, connect_message_bus
from recibo_platform.runtime.periodic_task import PeriodicTask
from recibo_worker.attempt_runner import STALLED_REASON
from recibo_worker.handler_loader import LoadedHandler
from recibo_worker.ledger_client import LedgerClient
from recibo_worker.watchdog import Watchdog
from recibo_worker.worker import Worker

_MAX_ATTEMPTS_PER_HEARTBEAT = 5000
_STALLED_INTERVAL_SECONDS = 0.5
_CONTRACT_INTERVAL_SECONDS = 30
"""The contract is registered again, because a restarted worker of an older release overwrites it."""


class HeartbeatSender:
    def __init__(
        self, settings: Settings, workspace_name: str, loaded_handler: LoadedHandler, worker: Worker, watchdog: Watchdog
    ) -> None:
        self._settings = settings
        self._workspace_name = workspace_name
        self._capability = loaded_handler.contract.name
        self._contract = loaded_handler.contract_message
        self._contract_due_at = 0.0
        self._worker = worker
        self._watchdog = watchdog
        self._was_ever_unhealthy = False
        self._main_loop = asyncio.get_running_loop()
        self._lease_seconds = settings.lease

    async def run(self) -> None:
        await PeriodicTask("heartbeat", self._connect_and_send_heartbeats, 1).run()

    async def _connect_and_send_heartbeats(self) -> None:
        try:
            async with connect_message_bus(self._settings, self._workspace_name, self._capability) as bus:
                policy = self._contract.worker_policy
                ledger_client = LedgerClient(bus, self._capability, self._worker.id, policy, lambda: None)
                while True:
                    sent_at = time.monotonic()
                    if response := await self.send_heartbeat(bus):
                        self._report_unstarted_attempts(ledger_client, response, sent_at)
                        await self._wait_for_next_heartbeat()
                    else:
                        await asyncio.sleep(0.1)
        except SetupError as error:
            raise Unavailable(str(error)) from None

    async def _wait_for_next_heartbeat(self) -> None:
        due_at = time.monotonic() + self._lease_seconds / 5
        while (remaining_seconds := due_at - time.monotonic()) > 0.001:
            await asyncio.sleep(min(remaining_seconds, _STALLED_INTERVAL_SECONDS))
            if self._watchdog.is_loop_stalled:
                return

    def _report_unstarted_attempts(
        self, ledger_client: LedgerClient, response: messages.HeartbeatResponse, sent_at: float
    ) -> None:
        tokens = self._worker.tokens
        reason = STALLED_REASON if self._watchdog.is_loop_stalled else "the worker did not receive the grant"
        # A revoked claim is reported at each heartbeat, because the ledger may grant it after an earlier report.
        for claim in () if ledger_client.is_sending else tokens.list_revoked_claims():
            ledger_client.enqueue_report(build_not_started_report(claim.call, claim.token, STALLED_REASON))
        for claim in tokens.fence_unreceived_grants(response, sent_at):
            ledger_client.enqueue_report(build_not_started_report(claim.call, claim.token, reason))

    async def send_heartbeat(self, bus: MessageBus, is_stopping: bool = False) -> messages.HeartbeatResponse | None:
        """Send one heartbeat and pass the response to the worker. Return None if the ledger did not respond."""
        health = self._watchdog.get_health()
        self._was_ever_unhealthy |= health != messages.WorkerHealth()
        attempts = list(self._worker.attempts.values())[:_MAX_ATTEMPTS_PER_HEARTBEAT]
        running_claims = tuple(
            messages.Claim(call=attempt.grant.call, token=attempt.grant.token) for attempt in attempts
        )
        contract = self._contract if time.monotonic() >= self._contract_due_at and not is_stopping else None
        request = messages.HeartbeatRequest(
            v=messages.SCHEMA_VERSION,
            worker=self._worker.id,
            running=running_claims,
            contract=contract,
            health=health if self._was_ever_unhealthy else None,
            is_shutting_down=is_stopping,
        )
        try:
            subject = bus.subjects.get_ledger_subject(self._capability, "heartbeat")
            response = await bus.request(
                subject, encode_message(request), messages.HeartbeatResponse, self._lease_seconds / 5
            )
        except Unavailable:
            return None
        if contract:
            self._contract_due_at = time.monotonic() + _CONTRACT_INTERVAL_SECONDS
        self._lease_seconds = response.lease_seconds
        self._worker.extend_lease(response.lease_seconds)
        if response.cancelled_tokens:
            self._main_loop.call_soon_threadsafe(self._worker.cancel_attempts, response.cancelled_tokens)
        return response

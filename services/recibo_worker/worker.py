"""Runs a worker's attempts: those that it claims from the queue, and those that an orchestrator grants directly."""

import asyncio
import functools
import math
import time

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from recibo_contracts import messages
from recibo_contracts.calls.direct_dispatch import MAX_GRANT_AGE_SECONDS, build_not_started_report
from recibo_contracts.ids import generate_token
from recibo_platform.messaging.encoding import decode_message
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.observability.tracing import TraceContext
from recibo_platform.runtime.periodic_task import spawn_task
from recibo_worker.attempt_runner import AttemptRunner
from recibo_worker.consumer import PullConsumer
from recibo_worker.direct_attempt import DirectAttemptClient
from recibo_worker.handler_loader import LoadedHandler
from recibo_worker.input_admission import InputAdmission
from recibo_worker.ledger_client import LedgerClient
from recibo_worker.orchestrator_client import OrchestratorClient
from recibo_worker.slots import SlotPool
from recibo_worker.token_registry import TokenRegistry

_ACK = b""
_IN_PROGRESS = b"+WPI"
_NAK = b"-NAK"
_NAK_WITH_DELAY = b'-NAK {"delay":500000000}'
_MIN_RESEND_SECONDS = 0.5
"""The shortest time after which `LedgerClient` resends a claim that has no response."""
_UPLOAD_BUDGET_DIVISOR = 4
_MAX_TIMEOUT_FRACTION_LOST = 0.1
"""A direct grant that has spent more of its timeout in transit is queued, and then gets the whole timeout."""


class Worker:
    """`grace_seconds` is how long a drain waits for attempts, and how long a handler may run past its deadline."""

    def __init__(
        self, loaded_handler: LoadedHandler, bus: MessageBus, grace_seconds: float, memory_budget_bytes: int
    ) -> None:
        capability, policy = loaded_handler.contract.name, loaded_handler.worker_policy
        self.id = generate_token()
        self.attempts: dict[str, AttemptRunner] = {}
        self.tokens = TokenRegistry()
        self.grace_seconds = grace_seconds
        self._loaded_handler = loaded_handler
        self._bus = bus
        self._slots = SlotPool(loaded_handler.concurrency)
        self._input_admission = InputAdmission(memory_budget_bytes)
        self._is_draining = False
        self._grant_subscription: Subscription | None = None
        self._lease_expires_at = -math.inf
        self.consumer = PullConsumer(bus, capability, lambda: self._slots.free_count, self._handle_delegation)
        self._ledger_client = LedgerClient(
            bus,
            capability,
            self.id,
            policy,
            self._slots.pause_credits,
            self.tokens.retain_finished_token,
            memory_budget_bytes // _UPLOAD_BUDGET_DIVISOR,
        )
        self.orchestrator_client = OrchestratorClient(
            bus, capability, self.id, policy, self._ledger_client, self._count_offered_slots
        )
        self._slots.add_pause_listener(self.orchestrator_client.offer_loop.trigger)

    @property
    def has_valid_lease(self) -> bool:
        return time.monotonic() < self._lease_expires_at

    async def subscribe_to_work(self) -> None:
        """Subscribe to the queue's messages, to direct grants and to acknowledgements."""
        await self.consumer.open()
        get_subject = functools.partial(self._bus.subjects.get_worker_subject, self._loaded_handler.contract.name)
        await self._bus.client.subscribe(get_subject("acknowledgement", self.id), cb=self._handle_acknowledgement)
        self._grant_subscription = await self._bus.client.subscribe(
            get_subject("grant", self.id), cb=self._handle_direct_grant
        )

    def _count_offered_slots(self) -> int:
        # Without a lease, the ledger would treat this worker's attempts as lost.
        return self._slots.offered_count if self.has_valid_lease and not self._is_draining else 0

    # Queued calls

    async def _handle_delegation(self, message: Msg) -> None:
        delegation, token = decode_message(messages.Delegation, message.data), generate_token()
        if isinstance(delegation, messages.InvalidMessage):
            self._ledger_client.enqueue_message(delegation)
            await self._bus.publish(message.reply, _ACK)
            self.consumer.loop.trigger()
        elif self._is_draining or not self._slots.free_count:
            self._slots.pause_credits()
            await self._bus.publish(message.reply, _NAK)
        elif (
            delegation.is_possible_poison_message and self._ledger_client.possible_poison_token
        ) or not self._input_admission.reserve_or_enqueue(token, delegation.input_memory_bytes):
            await self._bus.publish(message.reply, _NAK_WITH_DELAY)
            self.consumer.loop.trigger()
        else:
            self._slots.acquire_slot()
            if not self._slots.free_count:
                self._slots.pause_credits()
            if delegation.is_possible_poison_message:
                self._ledger_client.set_possible_poison_token(token)
            spawn_task(self._claim_and_run(message, delegation, token))

    async def _claim_and_run(self, message: Msg, delegation: messages.Delegation, token: str) -> None:
        claim = messages.Claim(call=delegation.call, token=token)
        try:
            if not await self._input_admission.wait_for_memory(token, lambda: self._extend_delivery(message)):
                await self._bus.publish(message.reply, _NAK)
                return
            self.tokens.register_claim(claim)
            claimed_at = time.monotonic()
            grant_with_deadline = await self._ledger_client.request_claim(claim)
            # After this acknowledgement, only the ledger decides whether the call is retried.
            await self._bus.publish(message.reply, _ACK)
            if grant_with_deadline:
                self._input_admission.record_input(token, grant_with_deadline[0].input_size)
                attempt = AttemptRunner(
                    self._loaded_handler,
                    self._ledger_client,
                    *grant_with_deadline,
                    TraceContext.from_headers(message.headers or {}),
                    self.tokens.start_attempt,
                )
                self.attempts[token] = attempt
                await attempt.run()
            elif time.monotonic() - claimed_at >= _MIN_RESEND_SECONDS:
                # The ledger may have granted an earlier copy of the claim, and ended that attempt as lost since then.
                report = build_not_started_report(claim.call, token, "the worker did not receive the grant")
                self._ledger_client.enqueue_report(report)
        finally:
            if delegation.is_possible_poison_message:
                self._ledger_client.clear_possible_poison_token()
            self._finish_attempt(token)

    async def _extend_delivery(self, message: Msg) -> bool:
        """Postpone the redelivery of `message`. Return False if the worker is draining, and must not claim its call."""
        await self._bus.publish(message.reply, _IN_PROGRESS)
        return not self._is_draining

    def _finish_attempt(self, token: str) -> None:
        self._input_admission.release_reservation(token)
        if upload := self._ledger_client.uploads.tasks_by_token.get(token):
            # Heartbeats must list the attempt until its report is queued, or its token could be fenced.
            upload.add_done_callback(lambda _: self._unregister_attempt(token))
        else:
            self._unregister_attempt(token)
        self._slots.release_slot()
        self.consumer.loop.trigger()

    def _unregister_attempt(self, token: str) -> None:
        self.attempts.pop(token, None)
        self.tokens.release_token(token)

    # Direct grants

    async def _handle_direct_grant(self, message: Msg) -> None:
        direct_grant = decode_message(messages.DirectGrant, message.data)
        if isinstance(direct_grant, messages.InvalidMessage):
            self._ledger_client.enqueue_message(direct_grant)
            return
        grant = direct_grant.grant
        if not self.tokens.register_claim(grant):
            return
        self.orchestrator_client.record_grant(direct_grant.orchestrator)
        if reason := self._find_rejection_reason(direct_grant):
            self._slots.pause_credits()
            self.tokens.release_token(grant.token)
            self._ledger_client.enqueue_report(build_not_started_report(grant.call, grant.token, reason))
            self.orchestrator_client.send_credits(direct_grant.orchestrator)
            return
        self._slots.acquire_slot()
        self.attempts[grant.token] = attempt = AttemptRunner(
            self._loaded_handler,
            DirectAttemptClient(direct_grant, self._ledger_client, self.orchestrator_client),
            grant,
            direct_grant.granted_at + grant.seconds_left,
            TraceContext.from_headers(message.headers or {}),
            self.tokens.start_attempt,
        )
        spawn_task(self._run_direct_attempt(attempt, direct_grant.orchestrator))

    def _find_rejection_reason(self, direct_grant: messages.DirectGrant) -> str | None:
        if (
            direct_grant.kind != self._loaded_handler.contract.kind
            or not self.orchestrator_client.allows_direct_dispatch
        ):
            return "the worker's contract requires the ledger's claim"
        if self._is_draining:
            return "the worker was shutting down"
        if not self._slots.free_count:
            return "the worker had no free slot"
        max_age_seconds = min(MAX_GRANT_AGE_SECONDS, direct_grant.grant.seconds_left * _MAX_TIMEOUT_FRACTION_LOST)
        if not 0 <= time.monotonic() - direct_grant.granted_at <= max_age_seconds:
            return "the grant arrived late"
        # This check is last, because an accepted grant keeps the reservation.
        if not self._input_admission.try_reserve(direct_grant.grant.token, direct_grant.input_memory_bytes):
            return "the worker had no memory for the input"
        return None

    async def _run_direct_attempt(self, attempt: AttemptRunner, orchestrator_id: str) -> None:
        try:
            await attempt.run()
        except BaseException:
            # Without a report, the call would wait for its timeout.
            grant, message = attempt.grant, "The handler's task was cancelled or failed before it reported."
            self._ledger_client.enqueue_report(
                messages.AttemptReport(call=grant.call, token=grant.token, outcome="unknown", message=message)
            )
            raise
        finally:
            self._finish_attempt(attempt.grant.token)
            self.orchestrator_client.send_credits(orchestrator_id)

    async def _handle_acknowledgement(self, message: Msg) -> None:
        acknowledgement = decode_message(messages.ResultAcknowledgement, message.data)
        if isinstance(acknowledgement, messages.InvalidMessage):
            self._ledger_client.enqueue_message(acknowledgement)
        else:
            self.orchestrator_client.handle_acknowledgement(acknowledgement)

    # Heartbeats and shutdown

    def extend_lease(self, lease_seconds: float) -> None:
        """Record a renewal. The heartbeat's thread calls this, so the lease stays valid while the loop is blocked."""
        self._lease_expires_at = time.monotonic() + lease_seconds

    def cancel_attempts(self, tokens: tuple[str, ...]) -> None:
        """Interrupt the attempts that nobody awaits."""
        for token in tokens:
            if attempt := self.attempts.get(token):
                attempt.stop(is_draining=False)

    def list_overdue_attempts(self, min_overdue_seconds: float) -> list[AttemptRunner]:
        """Return the attempts whose handlers still run that long after their deadlines. Any thread may call this."""
        cutoff, attempts = time.monotonic() - min_overdue_seconds, list(self.attempts.values())
        return [attempt for attempt in attempts if attempt.deadline < cutoff and attempt.is_handler_running]

    def is_input_blocked_by(self, attempts: list[AttemptRunner]) -> bool:
        """Return whether a call waits for memory that it can't get until `attempts` end."""
        return self._input_admission.is_blocked_by([attempt.grant.token for attempt in attempts])

    def get_last_deadline(self) -> float:
        """Return the latest monotonic deadline of the current attempts. Any thread may call this."""
        return max((attempt.deadline for attempt in list(self.attempts.values())), default=-math.inf)

    async def drain(self, timeout_seconds: float) -> None:
        """Stop taking calls, and wait up to `timeout_seconds` for the attempts that are not hung or quarantined.

        After that, a specialist's attempt is requeued and an effect's attempt is reported with the outcome `unknown`.
        """
        self._is_draining = True
        self.orchestrator_client.offer_loop.trigger()
        await self.consumer.close()
        subscription, self._grant_subscription = self._grant_subscription, None
        if subscription:  # NATS then tells an orchestrator that its grant was not delivered.
            await self._bus.unsubscribe(subscription)
        await self._wait_until_idle(timeout_seconds)
        for attempt in list(self.attempts.values()):
            attempt.stop(is_draining=True)
        await self._wait_until_idle(2)

    async def _wait_until_idle(self, timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while time.monotonic() < deadline:
            self.orchestrator_client.report_unacknowledged_results(min_age_seconds=0)
            hung_count = len(self.list_overdue_attempts(self.grace_seconds))
            ledger_client = self._ledger_client
            # A background upload has no slot.
            quarantined_count = len(ledger_client.quarantined_tokens - ledger_client.uploads.tasks_by_token.keys())
            if self._slots.used_count == hung_count + quarantined_count and not ledger_client.has_unrecorded_items:
                return
            await asyncio.sleep(0.01)

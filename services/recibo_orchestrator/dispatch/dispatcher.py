"""Grants attempts in the commit that opens their calls, sends the grants, and checks the results that come back."""

import contextlib
from dataclasses import dataclass

from nats.aio.msg import Msg

from recibo_contracts import limits, messages
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.direct_dispatch import allows_direct_dispatch, build_not_started_report
from recibo_contracts.calls.models import Attempt, Call, Receipt
from recibo_contracts.errors import Unavailable
from recibo_contracts.ids import generate_token
from recibo_orchestrator.dispatch.acknowledgements import AcknowledgementSender, WorkerAddress
from recibo_orchestrator.dispatch.credit_table import CreditTable, WorkerOffer
from recibo_orchestrator.dispatch.database_clock import DatabaseClock
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import encode_rows
from recibo_platform.engine.calls import attempt_messages
from recibo_platform.engine.calls.batch_commit import DirectResult, ExecutionCommit, NewCall
from recibo_platform.engine.calls.call_service import CallService, StoredCall
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import build_delegation_headers, is_undelivered_notice
from recibo_platform.runtime.periodic_task import Batcher, spawn_task


@dataclass(slots=True)
class DirectAttempt:
    """An attempt that this orchestrator has granted."""

    new_call: NewCall
    attempt: Attempt
    offer: WorkerOffer


class DirectDispatcher:
    def __init__(
        self, orchestrator_id: str, call_service: CallService, registry: SchemaRegistry, settings: Settings
    ) -> None:
        self.clock = DatabaseClock()
        self.credits = CreditTable()
        self.acknowledgements = AcknowledgementSender(call_service.bus)
        self._orchestrator_id = orchestrator_id
        self._call_service = call_service
        self._bus = call_service.bus
        self._registry = registry
        self._settings = settings
        self._requeue_batcher = Batcher(self._requeue_calls)

    # Grants

    def grant_calls(self, commit: ExecutionCommit) -> list[DirectAttempt]:
        """Start the first attempt of each new call of `commit` that qualifies and for which there is a credit."""
        if commit.stop_reason or not self._settings.direct_dispatch:
            return []
        direct_attempts = []
        for new_call in commit.calls:
            call, receipt = new_call.call, new_call.call.receipt
            if (
                call.is_queued
                and new_call.queue_window  # It is zero for a capability with a rate or a global limit.
                and receipt.id not in commit.withdrawals
                and allows_direct_dispatch(receipt.kind, receipt.policy)
                and (offer := self.credits.take_credit(receipt.name, receipt.kind))
            ):
                call.advance_time(self.clock.estimate_time() - call.now)
                lease_id = messages.format_worker_lease_id(offer.capability, offer.worker_id)
                attempt = state_machine.grant_direct_attempt(
                    call, generate_token(), lease_id, offer.policy, self._settings.lease
                )
                direct_attempts.append(DirectAttempt(new_call, attempt, offer))
        return direct_attempts

    async def publish_grant(self, direct_attempt: DirectAttempt, granted_at: float, expects_result: bool) -> None:
        """Send a committed grant. `granted_at` is a lower bound of the attempt's start, on the monotonic clock."""
        new_call, offer, attempt = direct_attempt.new_call, direct_attempt.offer, direct_attempt.attempt
        receipt, input_size = new_call.call.receipt, len(new_call.input)
        inline_input = new_call.input if input_size <= limits.MAX_INLINE_BYTES else None
        message = messages.DirectGrant(
            v=messages.SCHEMA_VERSION,
            grant=attempt_messages.build_grant(new_call.call, attempt, inline_input, input_size),
            kind=receipt.kind,
            orchestrator=self._orchestrator_id,
            granted_at=granted_at + offer.clock_offset,
            expects_result=expects_result,
            input_memory_bytes=receipt.input_memory_bytes or 0,
        )
        await self._bus.publish(
            self._bus.subjects.get_worker_subject(offer.capability, "grant", offer.worker_id),
            encode_message(message),
            self.get_undelivered_subject(f"{offer.capability}.{offer.worker_id}.{receipt.id}.{attempt.token}"),
            build_delegation_headers(receipt),
        )

    def get_undelivered_subject(self, subject_suffix: str) -> str:
        """Return a grant's reply subject. Only the NATS server replies there, if the worker is not subscribed."""
        return self._bus.subjects.get_notification_subject(f"undelivered.{self._orchestrator_id}.{subject_suffix}")

    async def handle_undelivered_grant(self, message: Msg) -> None:
        """Queue the call of a grant that had no subscriber, without waiting for its worker's lease to expire."""
        if is_undelivered_notice(message):
            capability, worker_id, call_id, token = message.subject.split(".")[-4:]
            self.credits.remove_offer(capability, worker_id)
            self._requeue_batcher.submit(build_not_started_report(call_id, token, "the worker was not connected"))

    async def _requeue_calls(self, reports: list[messages.AttemptReport]) -> list[None]:
        await self._save_reports(reports)
        return [None] * len(reports)

    async def _save_reports(self, reports: list[messages.AttemptReport]) -> list[StoredCall]:
        """Save `reports` as the ledger would, and return their calls. Omit each call that is unavailable."""
        reports_by_call = {report.call: report for report in reports}

        def apply_report(call: Call) -> None:
            report = reports_by_call[call.receipt.id]
            state_machine.record_attempt_report(call, report, (report.output or "").encode())

        with contextlib.suppress(Unavailable):
            return (await self._call_service.update_available_calls(reports_by_call, apply_report))[0]
        return []

    # Results

    def complete_call(self, direct_attempt: DirectAttempt, report: messages.AttemptReport) -> Call | None:
        """Return the call as `report` completes it, or None if only the ledger may handle that report."""
        granted_call = direct_attempt.new_call.call
        receipt = granted_call.receipt
        if report.outcome != "succeeded" or report.output is None:
            return None
        validator, output = self._registry.get_cached_validator(receipt.schema), report.output.encode()
        if validator is None:
            spawn_task(self._load_validator(receipt.schema))
        if validator is None or attempt_messages.find_output_error(validator, receipt.name, output):
            return None
        call = Call(receipt, now=max(self.clock.estimate_time(), granted_call.now))
        state_machine.record_attempt_report(call, report, output)
        return call

    async def _load_validator(self, digest: str | None) -> None:
        with contextlib.suppress(Unavailable):
            await self._registry.load_validator(digest)

    def acknowledge_result(self, result: DirectResult, committed_at: float) -> None:
        """Release the worker's copy of a committed `result`. `committed_at` is on the database's clock."""
        receipt = result.call.receipt
        call_seconds = result.call.now - receipt.attempts[0].started
        self.acknowledgements.acknowledge_result(_get_worker_address(result), result.report.token, call_seconds)
        attempt_messages.export_report_span(receipt, result.report, result.call.now, committed_at)

    async def save_conflicting_results(self, results: list[tuple[str, DirectResult]]) -> set[str]:
        """Save results whose calls have changed since their grants, and return the calls that now have those results.

        Each result is paired with its execution's fencing token. A graph whose call has any other result must be
        recovered from its last commit.
        """
        calls = await self._save_reports([result.report for _, result in results])
        calls_by_id, positions = {call.receipt.id: call for call in calls}, []
        for execution_token, result in results:
            call = calls_by_id.get(result.report.call)
            if call and call.saved_row and call.saved_row.position:
                self.acknowledge_result(result, call.saved_row.now)
            else:  # The ledger ignores a report that it has already recorded.
                self.acknowledgements.decline_result(_get_worker_address(result), result.report.token)
            if call and _has_result_of(call.receipt, result.report.token):
                positions.append({"id": call.receipt.id, "token": execution_token, "position": result.position})
        # The graph may have stored the reserved position, for example to order a `@task` after this result.
        await queries.orchestrator.set_result_positions(self._call_service.database, results=encode_rows(positions))
        return {str(position["id"]) for position in positions}


def _has_result_of(receipt: Receipt, token: str) -> bool:
    """Return whether the call's stored output can only be that of the attempt `token`."""
    successful_tokens = [attempt.token for attempt in receipt.attempts if attempt.outcome == "succeeded"]
    return receipt.state == "completed" and not receipt.resolved_by and successful_tokens == [token]


def _get_worker_address(result: DirectResult) -> WorkerAddress:
    capability, _, worker_id = result.call.receipt.attempts[0].worker.partition("/")
    return capability, worker_id

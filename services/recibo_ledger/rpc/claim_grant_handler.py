"""Grants workers' claims and records their reports. Each batch of sync requests is committed together."""

from collections import defaultdict
from dataclasses import dataclass, field

from recibo_contracts import limits, messages
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import Attempt
from recibo_ledger import metrics
from recibo_ledger.dispatch.circuit_breaker import (
    BreakerStateNotLoaded,
    CapabilityCircuitBreakers,
    record_breaker_outcomes,
)
from recibo_ledger.rpc.grant_cache import GrantCache
from recibo_platform.database import queries
from recibo_platform.encryption.keyring import Damaged, compute_plaintext_size
from recibo_platform.engine.calls.attempt_messages import build_grant, export_report_span, find_output_error
from recibo_platform.engine.calls.call_service import CallService, StoredCall
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.engine.stored_tracebacks import prepare_stored_traceback
from recibo_platform.messaging.encoding import build_invalid_message


@dataclass(slots=True)
class PendingSync:
    """A worker's sync request, and the grants and dead letters that it has produced, by attempt token."""

    capability: str
    """Taken from the subject, which NATS permissions restrict. The message body is not trusted for this value."""
    request: messages.WorkerSyncRequest
    has_backlog: bool = False
    granted: dict[str, tuple[StoredCall, Attempt]] = field(default_factory=dict)
    dead_letters: dict[str, messages.InvalidMessage] = field(default_factory=dict)
    deferred_call_ids: set[str] = field(default_factory=set)
    quarantined_call_ids: set[str] = field(default_factory=set)

    @property
    def worker_lease_id(self) -> str:
        return messages.format_worker_lease_id(self.capability, self.request.worker)


class _SchemaNotLoaded(Exception):
    """A receipt refers to an output schema that is not in this process's cache."""

    def __init__(self, digest: str | None) -> None:
        self.digest = digest


class ClaimGrantHandler:
    def __init__(
        self, call_service: CallService, registry: SchemaRegistry, lease_seconds: float, replica_id: str
    ) -> None:
        self._call_service = call_service
        self._registry = registry
        self._lease_seconds = lease_seconds
        self._replica_id = replica_id
        self._grant_cache = GrantCache()
        self._breakers = CapabilityCircuitBreakers(call_service.database)

    async def handle_batch(self, syncs: list[PendingSync]) -> list[messages.WorkerSyncResponse]:
        """Apply and commit the claims and reports of `syncs`. Return one response for each request, in order."""
        items: dict[str, list[tuple[PendingSync, messages.Claim]]] = defaultdict(list)
        claimed_call_ids, outputs = [], {}
        for sync in syncs:
            request = sync.request
            for item in (*request.progress, *request.reports, *request.claims):
                items[item.call].append((sync, item))
            claimed_call_ids += [claim.call for claim in request.claims]
            for report in request.reports:
                if report.outcome == "succeeded":
                    outputs[id(report)] = await self._load_output(report)

        def apply_items(call: StoredCall) -> None:
            for sync, item in items[call.receipt.id]:
                self._apply_item(call, sync, item, outputs.get(id(item), b""))

        cached_calls = self._grant_cache.pop_succeeded_calls(
            {call_id: item for call_id, ((_, item), *other_items) in items.items() if not other_items}
        )
        while True:
            try:
                await self._breakers.load_states()
                calls, skipped_ids, quarantined_ids = await self._call_service.update_available_calls(
                    items.keys() - cached_calls, apply_items, claimed_call_ids, list(cached_calls.values())
                )
                break
            except BreakerStateNotLoaded:
                cached_calls = {}
            except _SchemaNotLoaded as error:
                cached_calls = {}
                await self._registry.load_validator(error.digest)
        for skipped_id in skipped_ids:  # The outbox relay publishes a queued call again.
            for sync, item in items[skipped_id]:
                sync.granted.pop(item.token, None)
                sync.dead_letters.pop(item.token, None)
                sync.deferred_call_ids.add(skipped_id)
                if skipped_id in quarantined_ids:
                    sync.quarantined_call_ids.add(skipped_id)
        self._grant_cache.add_grants(granted for sync in syncs for granted in sync.granted.values())
        metrics.record_call_metrics(calls)
        await record_breaker_outcomes(self._call_service, calls)
        for missing_call_id in items.keys() - {call.receipt.id for call in calls} - skipped_ids:
            for sync, item in items[missing_call_id]:
                sync.dead_letters[item.token] = build_invalid_message(f"There is no call {missing_call_id}.")
        for call in calls:
            reports = {
                item.token: item for _, item in items[call.receipt.id] if isinstance(item, messages.AttemptReport)
            }
            if call.saved_row:
                for report in reports.values():
                    export_report_span(call.receipt, report, call.now, call.saved_row.now)
        return [_build_sync_response(sync, self._replica_id) for sync in syncs]

    async def _load_output(self, report: messages.AttemptReport) -> bytes:
        if report.output is not None:
            return report.output.encode()
        try:
            chunks = await queries.calls.list_output_chunks(
                self._call_service.database, call_id=report.call, token=report.token
            )
        except Damaged:
            return b""
        data = b"".join(chunk.data for chunk in chunks)
        return data if len(data) == report.output_size else b""

    def _apply_item(self, call: StoredCall, sync: PendingSync, item: messages.Claim, output: bytes) -> None:
        receipt = call.receipt
        sync.granted.pop(item.token, None)
        if receipt.name != sync.capability or not KIND_TRAITS[receipt.kind].runs_on_worker:
            sync.dead_letters[item.token] = build_invalid_message(
                f"Call {receipt.id} is not work for '{sync.capability}'."
            )
        elif isinstance(item, messages.ProgressReport):
            state_machine.record_progress(call, item)
        elif isinstance(item, messages.AttemptReport):
            self._apply_report(call, sync, item, output)
        elif call.row.is_awaiting_admission:
            return  # The delegation is from an earlier attempt. The next attempt is still in the admission queue.
        elif receipt.is_possible_poison_message and item.token != sync.request.possible_poison_token:
            return  # The delegation predates the poison message flag. A later delegation carries the flag.
        elif not self._breakers.reject_if_open(call) and (
            attempt := state_machine.grant_claim(
                call, item.token, sync.worker_lease_id, sync.request.worker_policy, self._lease_seconds
            )
        ):
            sync.granted[item.token] = call, attempt

    def _apply_report(self, call: StoredCall, sync: PendingSync, report: messages.AttemptReport, output: bytes) -> None:
        receipt = call.receipt
        is_already_recorded = any(
            attempt.token == report.token and attempt.outcome == "succeeded" for attempt in receipt.attempts
        )
        if (
            report.outcome == "succeeded"
            and not is_already_recorded
            and (error_message := self._find_output_error(call, output))
        ):
            sync.dead_letters[report.token] = build_invalid_message(f"Call {receipt.id}: {error_message}")
            report = report.model_copy(
                update={"outcome": "failed", "category": "invalid_output", "message": error_message}
            )
        if report.traceback:
            report = report.model_copy(update={"traceback": prepare_stored_traceback(report.traceback)})
        # A stalled worker also reports claims that it hasn't sent, or that the ledger has rejected.
        if not state_machine.record_attempt_report(call, report, output) and not report.never_started:
            sync.dead_letters[report.token] = build_invalid_message(
                f"Call {receipt.id} has no attempt with this report's token."
            )

    def _find_output_error(self, call: StoredCall, output: bytes) -> str | None:
        validator = self._registry.get_cached_validator(call.receipt.schema)
        if validator is None:
            raise _SchemaNotLoaded(call.receipt.schema)
        return find_output_error(validator, call.receipt.name, output)


def _build_sync_response(sync: PendingSync, replica_id: str) -> messages.WorkerSyncResponse:
    grants, remaining_bytes = [], limits.MAX_INLINE_BYTES
    for call, attempt in sync.granted.values():
        inline_input = call.row.input
        if inline_input is not None and len(inline_input) > remaining_bytes:
            inline_input = None
        remaining_bytes -= len(inline_input or b"")
        input_size = compute_plaintext_size(call.row.input_size) if call.row.is_encrypted else call.row.input_size
        grants.append(build_grant(call, attempt, inline_input, input_size))
    return messages.WorkerSyncResponse(
        v=messages.SCHEMA_VERSION,
        grants=tuple(grants),
        replica=replica_id,
        has_backlog=sync.has_backlog,
        deferred_calls=tuple(sync.deferred_call_ids),
        quarantined_calls=tuple(sync.quarantined_call_ids),
    )

"""The worker's client for the ledger. Claims, progress and reports are batched, with one sync request in flight."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Literal

from recibo_contracts import limits, messages
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.errors import InvalidPayload, Unavailable
from recibo_contracts.nested_calls import NestedCallRequest, NestedCallResponse
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import spawn_task
from recibo_worker.deferred_reports import DeferredReports, Report
from recibo_worker.output_uploads import OutputUploads
from recibo_worker.progress_buffer import ProgressBuffer

type GrantWithDeadline = tuple[messages.Grant, float]
"""A grant, and its deadline on this process's monotonic clock."""

_SyncItem = messages.Claim | messages.InvalidMessage
type _PendingItem = tuple[_SyncItem, asyncio.Future[GrantWithDeadline | None] | None]
"""An item to send and, for a claim, the future that receives its grant."""
_REQUEST_FIELDS_BY_TYPE = {
    messages.Claim: "claims",
    messages.ProgressReport: "progress",
    messages.AttemptReport: "reports",
    messages.InvalidMessage: "invalid_messages",
}
_REPORT_TYPES = (messages.AttemptReport, messages.ProgressReport)
_MAX_PENDING_FOR_INVALID_MESSAGES = 1000
MAX_REQUEST_BYTES = 900_000
MAX_INLINE_OUTPUT_BYTES = limits.MAX_INLINE_BYTES // 2
_MAX_PROGRESS_BYTES = 300_000
"""The limit for progress reports in one sync request. The remainder is enough for the largest attempt report."""
_MAX_CONCURRENT_CHUNKS = 2
"""The limit applies to each payload. A worker-wide limit would make a small payload wait behind large ones."""
_QUARANTINE_RETRY_SECONDS = 1.0
_COALESCE_THRESHOLD = 4
_COALESCE_DELAY_SECONDS = 0.001
"""The delay after a batch of more than `_COALESCE_THRESHOLD` items, so that fast handlers report in one commit."""
_STICKY_REPLICA_TTL_SECONDS = 20.0
"""The interval at which the worker returns to the queue group, which rebalances workers over new ledger replicas.

In between, the worker addresses the last replica that responded, because NATS keeps routing queue-group requests to an
unresponsive replica for minutes.
"""


class LedgerClient:
    def __init__(
        self,
        bus: MessageBus,
        capability: str,
        worker_id: str,
        worker_policy: messages.WorkerPolicy,
        on_backlog: Callable[[], None],
        on_deferred_report: Callable[[str], None] = lambda token: None,
        upload_budget_bytes: int = 0,
    ) -> None:
        self._bus = bus
        self._on_backlog = on_backlog
        self._on_deferred_report = on_deferred_report
        self._capability = capability
        self._envelope: dict[str, Any] = {
            "v": messages.SCHEMA_VERSION,
            "worker": worker_id,
            "worker_policy": worker_policy,
        }
        self._pending: list[_PendingItem] = []
        self._progress_buffer = ProgressBuffer()
        self._replica: str | None = None
        self._sticky_until = 0.0
        self._deferred_reports = DeferredReports(self._resend_reports)
        self.uploads = OutputUploads(upload_budget_bytes)
        self.quarantined_tokens: set[str] = set()
        """The attempts whose chunk transfers wait for the repair of a quarantined call."""
        self.is_sending = False
        self.possible_poison_token: str | None = None
        """The claim token of the possible poison message in progress. A worker runs at most one at a time."""

    @property
    def has_unrecorded_items(self) -> bool:
        """Whether an item or an upload is outstanding. Those of quarantined calls don't count."""
        has_uploads = not self.uploads.tasks_by_token.keys() <= self.quarantined_tokens
        return self.is_sending or self._deferred_reports.has_locked_calls or has_uploads

    def set_possible_poison_token(self, token: str) -> None:
        """Report in each sync request that the claim with `token` is for a possible poison message."""
        self.possible_poison_token = token

    def clear_possible_poison_token(self) -> None:
        self.possible_poison_token = None

    def request_claim(self, claim: messages.Claim) -> asyncio.Future[GrantWithDeadline | None]:
        """Queue `claim`. The returned future receives the grant, or None if the ledger does not grant the claim."""
        grant_future: asyncio.Future[GrantWithDeadline | None] = asyncio.get_running_loop().create_future()
        self._enqueue_item(claim, grant_future)
        return grant_future

    def enqueue_message(self, message: messages.ProgressReport | messages.InvalidMessage) -> None:
        """Queue `message`. Both types have a bounded buffer, which limits memory while the ledger is unavailable."""
        if isinstance(message, messages.ProgressReport):
            self._progress_buffer.add_message(message)
            self._start_sending()
        elif len(self._pending) < _MAX_PENDING_FOR_INVALID_MESSAGES:
            self._enqueue_item(message, None)

    async def send_report(self, report: messages.AttemptReport, output: bytes | None = None) -> None:
        """Queue `report`. A large `output` is uploaded in chunks first, and a small one is sent inline."""
        if output is not None and len(output) > MAX_INLINE_OUTPUT_BYTES:
            await self.uploads.start_upload(report.token, len(output), self._upload_and_report(report, output))
        else:
            self.enqueue_report(report if output is None else report.model_copy(update={"output": output.decode()}))

    async def _upload_and_report(self, report: messages.AttemptReport, output: bytes) -> None:
        await self._transfer_chunks(report, len(output), output)
        self.enqueue_report(report.model_copy(update={"output_size": len(output)}))

    def enqueue_report(self, report: messages.AttemptReport) -> None:
        """Queue a complete `report`. The ledger receives the reports of one attempt in order."""
        self._enqueue_item(report, None)

    async def fetch_input(self, grant: messages.Grant) -> str | bytes:
        """Return the JSON input of `grant`, downloading it if necessary. Raise `InvalidPayload` if it is incomplete."""
        if grant.input is not None:
            return grant.input
        return await self._download_payload(grant, grant.input_size)

    async def _download_payload(self, grant: messages.Grant, size: int, **chunk_fields: Any) -> bytes:
        data = b"".join(await self._transfer_chunks(grant, size, **chunk_fields))
        # Parsing is not a sufficient check: input that lacks a chunk from inside a long string is still valid JSON.
        if len(data) != size:
            raise InvalidPayload(
                f"The ledger returned {len(data)} of the {chunk_fields.get('nested_part', 'input')}'s {size} bytes. "
                "Run `recibo ls --set-aside` to see the cause."
            )
        return data

    async def request_memory(self, request: messages.MemoryRequest) -> messages.MemoryResponse:
        return (await self._request_with_retry("memory", encode_message(request), messages.MemoryResponse))[0]

    async def request_nested(self, request: NestedCallRequest) -> NestedCallResponse:
        return (await self._request_with_retry("nested", encode_message(request), NestedCallResponse))[0]

    async def upload_nested_input(self, grant: messages.Grant, nested_call_id: str, input: bytes) -> None:
        await self._transfer_chunks(grant, len(input), input, nested_call=nested_call_id)

    async def download_nested_payload(
        self, grant: messages.Grant, nested_call_id: str, part: Literal["input", "output"], size: int
    ) -> bytes:
        return await self._download_payload(grant, size, nested_call=nested_call_id, nested_part=part)

    async def _transfer_chunks(
        self, claim: messages.Claim, size: int, output: bytes = b"", **chunk_fields: Any
    ) -> list[bytes]:
        """Upload `output` in chunks or, if `output` is empty, download the chunks of the input."""
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_CHUNKS)
        template = messages.PayloadChunk(
            v=messages.SCHEMA_VERSION,
            call=claim.call,
            token=claim.token,
            offset=0,
            is_quarantined=False,
            **chunk_fields,
        )

        async def transfer_chunk(offset: int) -> bytes:
            async with semaphore:
                data = output[offset : offset + limits.CHUNK_BYTES]
                request = encode_message(template.model_copy(update={"offset": offset, "data": data}))
                while True:
                    reply, _ = await self._request_with_retry("chunk", request, messages.PayloadChunk)
                    if not reply.is_quarantined:
                        self.quarantined_tokens.discard(claim.token)
                        return reply.data
                    self.quarantined_tokens.add(claim.token)
                    await asyncio.sleep(_QUARANTINE_RETRY_SECONDS)

        try:
            return await asyncio.gather(*map(transfer_chunk, range(0, size, limits.CHUNK_BYTES)))
        finally:
            self.quarantined_tokens.discard(claim.token)

    def _enqueue_item(self, item: _SyncItem, grant_future: asyncio.Future[GrantWithDeadline | None] | None) -> None:
        self._pending.append((item, grant_future))
        self._start_sending()

    def _start_sending(self) -> None:
        if not self.is_sending:
            self.is_sending = True
            spawn_task(self._send_pending_items())

    async def _send_pending_items(self) -> None:
        while self._pending or self._progress_buffer:
            if not (batch := self._omit_deferred_reports(self._take_batch())):
                continue
            request_fields: dict[str, Any] = {}
            for item, _ in batch:
                request_fields.setdefault(_REQUEST_FIELDS_BY_TYPE[type(item)], []).append(item)
            encoded_request = encode_message(
                messages.WorkerSyncRequest(
                    **self._envelope, **request_fields, possible_poison_token=self.possible_poison_token
                )
            )
            response, sent_at = await self._request_with_retry("exchange", encoded_request, messages.WorkerSyncResponse)
            if self._replica is None:
                self._replica, self._sticky_until = response.replica, sent_at + _STICKY_REPLICA_TTL_SECONDS
            if response.has_backlog:
                self._on_backlog()
            grants_by_token = {grant.token: (grant, sent_at + grant.seconds_left) for grant in response.grants}
            for item, grant_future in batch:
                if grant_future and isinstance(item, messages.Claim) and not grant_future.done():
                    grant_future.set_result(grants_by_token.get(item.token))
                elif isinstance(item, _REPORT_TYPES) and item.call in response.deferred_calls:
                    self._deferred_reports.add_report(item, item.call in response.quarantined_calls)
            if len(batch) > _COALESCE_THRESHOLD:
                await asyncio.sleep(_COALESCE_DELAY_SECONDS)
        self.is_sending = False

    def _omit_deferred_reports(self, batch: list[_PendingItem]) -> list[_PendingItem]:
        """Defer each report of a call that has a deferred report, so that it can't overtake that report."""
        if not self._deferred_reports:
            return batch
        remaining_entries = []
        for entry in batch:
            if isinstance(item := entry[0], _REPORT_TYPES) and self._deferred_reports.has_call(item.call):
                self._deferred_reports.add_report(item)
            else:
                remaining_entries.append(entry)
        return remaining_entries

    def _resend_reports(self, reports: list[Report]) -> None:
        for report in reports:
            self._on_deferred_report(report.token)
        self._progress_buffer.prepend_messages([item for item in reports if isinstance(item, messages.ProgressReport)])
        self._pending[:0] = [(item, None) for item in reports if isinstance(item, messages.AttemptReport)]
        self._start_sending()

    def _take_batch(self) -> list[_PendingItem]:
        progress_reports = self._progress_buffer.take_messages(
            limits.MAX_ITEMS_PER_MESSAGE, _MAX_PROGRESS_BYTES, estimate_max_bytes
        )
        batch_bytes, scanned_count = sum(map(estimate_max_bytes, progress_reports)), 0
        batch: list[_PendingItem] = []
        deferred = []
        for entry in self._pending:
            item = entry[0]
            if isinstance(item, messages.AttemptReport) and self._progress_buffer.has_messages(item.token):
                # An attempt's progress reports must precede its result in the timeline.
                deferred.append(entry)
            else:
                batch_bytes += estimate_max_bytes(item)
                if len(batch) == limits.MAX_ITEMS_PER_MESSAGE or (batch and batch_bytes > MAX_REQUEST_BYTES):
                    break
                batch.append(entry)
            scanned_count += 1
        self._pending[:scanned_count] = deferred
        return [*((message, None) for message in progress_reports), *batch]

    async def _request_with_retry[M: messages.BusMessage](
        self, operation: str, data: bytes, response_type: type[M]
    ) -> tuple[M, float]:
        """Retry until the ledger responds. Return the response and the monotonic time of the last request."""
        started_at, timeout_count, has_warned = time.monotonic(), 0, False
        while True:
            timeout = compute_backoff_delay(timeout_count, initial_seconds=0.5, max_seconds=3, multiplier=1.5)
            sent_at = time.monotonic()
            if sent_at > self._sticky_until:
                self._replica = None
            subject = self._bus.subjects.get_ledger_subject(self._capability, operation, self._replica)
            try:
                return await self._bus.request(subject, data, response_type, timeout), sent_at
            except Unavailable as error:
                self._replica = None
                if not has_warned and sent_at - started_at > 5:
                    has_warned = True
                    log.warning("waiting for the ledger", reason=str(error))
            if time.monotonic() - sent_at >= timeout * 0.9:
                timeout_count += 1
            else:
                await asyncio.sleep(0.1)


def estimate_max_bytes(item: _SyncItem) -> int:
    """Return an upper bound of the encoded size of `item`. A character takes at most 4 bytes, or 6 if escaped."""
    if isinstance(item, messages.InvalidMessage):
        return 100 + 6 * (len(item.reason) + len(item.sample))
    if isinstance(item, messages.ProgressReport):
        return 400 + 6 * (len(item.message) + len((item.remote_task and item.remote_task.id) or ""))
    if not isinstance(item, messages.AttemptReport):
        return 400
    output = item.output or ""
    # A chunked output also counts in part, because the ledger commits all outputs of a sync request in one statement.
    return 400 + item.output_size // 32 + 6 * len(item.message) + len(output) * (2 if output.isascii() else 4)

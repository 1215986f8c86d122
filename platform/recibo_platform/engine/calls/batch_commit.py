"""The fenced commit, which writes the buffered changes of many executions in one statement."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from pydantic_core import to_json

from recibo_contracts.calls.models import Call, WithdrawalState
from recibo_contracts.calls.worker_reports import AttemptReport
from recibo_contracts.errors import Failure
from recibo_contracts.events import EventType
from recibo_contracts.http import Attention
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import (
    MIN_SHARED_BYTES,
    MIN_SPLIT_RESULT_BYTES,
    PayloadBuffer,
    encode_rows,
)
from recibo_platform.database.payload_reader import StoredBlocks
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.call_service import TIMER_POLL_INTERVAL_SECONDS, serialize_receipt
from recibo_platform.messaging.message_bus import MessageBus

StopReason = Literal["parked", "released", "attention", "completed", "failed"]

MAX_EVENTS_PER_ROW = 50
"""Reading one event expands its whole row, so the events of a large fan-out are stored in several rows."""

_STOP_EVENTS: dict[StopReason | None, EventType] = {
    "parked": "execution.parked",
    "attention": "execution.needs_attention",
    "completed": "execution.completed",
    "failed": "execution.failed",
}


class CheckpointTableRow(NamedTuple):
    """A row of one of LangGraph's tables, and its binary payload."""

    row: dict[str, Any]
    data: bytes


@dataclass(slots=True)
class NewCall:
    call: Call
    """`due_at` minus `now` is stored as an offset from the database's clock at the commit."""
    input: bytes
    queue_window: int
    """The maximum number of calls in the queue of the call's capability."""
    checkpoint_id: str | None = None
    task_path: str | None = None
    serialized_value: bytes | None = None
    evidence: bytes | None = None


class DirectResult(NamedTuple):
    """The success of a direct grant, with which the graph has continued before it is stored."""

    call: Call
    """Completed, with only the events of its completion."""
    report: AttemptReport
    position: int


@dataclass(slots=True)
class ExecutionCommit:
    """The changes of one execution in a commit."""

    execution_id: str
    token: str
    start_fingerprint: str | None = None
    """For the first commit after an eager start, the fingerprint of the graph."""
    result: DirectResult | None = None
    """The commit is written only if this call is unchanged since its grant."""
    reserves_position: bool = False
    """Whether to reserve a position for the result of a direct grant among `calls`."""
    heads: dict[str, str] | None = None
    checkpoints: list[dict[str, Any]] = field(default_factory=list)
    blobs: list[CheckpointTableRow] = field(default_factory=list)
    writes: list[CheckpointTableRow] = field(default_factory=list)
    calls: list[NewCall] = field(default_factory=list)
    finished_calls: dict[str, str] = field(default_factory=dict)
    """The ids of the calls whose task has finished, each with the task path that now owns it, or "" for none."""
    withdrawals: dict[str, WithdrawalState] = field(default_factory=dict)
    """By call id. Only `commit_with_withdrawals` applies them."""
    has_progress: bool = False
    """Whether the execution has passed the point at which its previous orchestrator crashed."""
    stop_reason: StopReason | None = None
    seen_position: int | None = None
    output: bytes | None = None
    error: Failure | None = None
    attention: Attention | None = None
    stored_blocks: StoredBlocks | None = None
    """Names the conversation in which payloads are shared. If None, each payload is stored in its own row."""
    _sent_digests: Collection[bytes] = field(default=(), init=False, compare=False)

    def reserve_position(self, is_reserved: bool) -> None:
        self.reserves_position = is_reserved

    def remove_result(self) -> None:
        """Omit `result`, because another statement has stored it."""
        self.result = None

    def record_sent_blocks(self, digests: Collection[bytes]) -> None:
        self._sent_digests = digests

    def mark_blocks_stored(self) -> None:
        """Let later commits omit this commit's blocks. Call this only when its transaction is known to be committed."""
        if self.stored_blocks:
            self.stored_blocks.digests.update(self._sent_digests)

    def set_checkpoint_rows(
        self,
        *,
        heads: dict[str, str] | None,
        checkpoints: list[dict[str, Any]],
        blobs: list[CheckpointTableRow],
        stored_blocks: StoredBlocks,
        writes: list[CheckpointTableRow],
    ) -> None:
        self.heads, self.checkpoints, self.blobs, self.writes = heads, checkpoints, blobs, writes
        self.stored_blocks = stored_blocks

    @property
    def has_recorded_values(self) -> bool:
        return any(call.serialized_value is not None for call in self.calls)

    @property
    def payload_size(self) -> int:
        checkpoint_bytes = sum(len(item.data) for item in (*self.blobs, *self.writes))
        output_bytes = len(self.output or b"") + len((self.result and self.result.call.output) or b"")
        return checkpoint_bytes + sum(len(call.input) + len(call.evidence or b"") for call in self.calls) + output_bytes


type _Event = tuple[EventType, str | None, dict[str, Any] | None]
"""An event's type, call id and detail. The JSON of a list of events is the stored format of `events.batch`."""


class _EventBatchRecord(TypedDict):
    """A row of `recibo.events`."""

    number: int
    """The number of its last event, relative to the commit."""
    events: list[_Event]


class _CommitRecord(TypedDict):
    """An element of the `commits` parameter. The statement reads a missing key as null."""

    id: str
    token: str
    heads: dict[str, str] | None
    events: int
    opens: bool
    event_batches: NotRequired[list[_EventBatchRecord]]
    records: NotRequired[bool]
    undoes: NotRequired[bool]
    progress: NotRequired[bool]
    stop: NotRequired[StopReason]
    seen: NotRequired[int | None]
    start: NotRequired[int | None]
    size: NotRequired[int | None]
    error: NotRequired[dict[str, Any] | None]
    attention: NotRequired[dict[str, Any] | None]
    starts_on: NotRequired[str]
    reserves: NotRequired[bool]
    result: NotRequired[str]
    result_receipt: NotRequired[bytes]
    result_position: NotRequired[int]
    result_task: NotRequired[str | None]
    result_start: NotRequired[int | None]
    result_size: NotRequired[int | None]


class _CallRecord(TypedDict):
    execution: str
    id: str
    number: int
    name: str
    step: str | None
    task: str | None
    done: bool
    receipt: bytes
    state: str
    wait_reason: str | None
    due: float | None
    undo: bool
    start: int | None
    size: int | None
    worker: NotRequired[str]
    queue_index: NotRequired[int]
    output_start: NotRequired[int | None]
    output_size: NotRequired[int | None]
    serialized_value_start: NotRequired[int | None]
    serialized_value_size: NotRequired[int | None]
    evidence_start: NotRequired[int | None]
    evidence_size: NotRequired[int | None]


class _FinishedCallRecord(TypedDict):
    execution: str
    id: str
    task: str


class _CommitBatch:
    """Accumulates the parameters of `commit_executions`."""

    def __init__(self) -> None:
        self._payloads = PayloadBuffer()
        self._subgraph_threads: set[tuple[str, str]] = set()
        self._commits: list[_CommitRecord] = []
        self._checkpoints: list[dict[str, Any]] = []
        self._blobs: list[dict[str, Any]] = []
        self._writes: list[dict[str, Any]] = []
        self._calls: list[_CallRecord] = []
        self._finished_calls: list[_FinishedCallRecord] = []
        self._queue_windows: dict[str, int] = {}
        self._queued_counts = Counter[str]()

    def add_commit(self, commit: ExecutionCommit) -> None:
        execution_id = commit.execution_id
        for row in commit.checkpoints:
            self._checkpoints.append({"execution": execution_id, **row})
            if commit.stored_blocks and row["thread"] != commit.stored_blocks.conversation_id:
                self._subgraph_threads.add((execution_id, row["thread"]))
        for records, table_rows in ((self._blobs, commit.blobs), (self._writes, commit.writes)):
            for row, data in table_rows:
                # Another thread's rows can outlive this conversation, so they must not refer to its blocks.
                start, size = (
                    self._payloads.add_state(data, execution_id, stored)
                    if (stored := commit.stored_blocks) and row["thread"] == stored.conversation_id
                    else self._payloads.add(data)
                )
                records.append({"execution": execution_id, **row, "start": start, "size": size})
        result_call_id = commit.result.call.receipt.id if commit.result else None
        for finished_call_id, task_path in commit.finished_calls.items():
            if finished_call_id != result_call_id:  # One statement can update a row only once.
                self._finished_calls.append({"execution": execution_id, "id": finished_call_id, "task": task_path})
        events: list[_Event] = []
        if commit.start_fingerprint:
            events.append(("execution.started", None, None))
        if commit.result:
            events += [(event, result_call_id, detail) for event, detail in commit.result.call.events]
        for new_call in commit.calls:
            self._add_call(commit, new_call, len(events) + 1)
            events += [(event, new_call.call.receipt.id, detail) for event, detail in new_call.call.events]
        if stop_event := _STOP_EVENTS.get(commit.stop_reason):
            cause = commit.error or commit.attention
            events.append((stop_event, None, {"message": cause.message} if cause else None))
        self._commits.append(_build_commit_record(commit, events, self._payloads))
        commit.record_sent_blocks(self._payloads.digests_by_owner.get(execution_id, ()))

    def _add_call(self, commit: ExecutionCommit, new_call: NewCall, event_number: int) -> None:
        record = _build_call_record(commit, new_call, event_number, self._payloads)
        if new_call.call.is_queued:
            self._queue_windows[name := record["name"]] = new_call.queue_window
            self._queued_counts[name] += 1
            record["queue_index"] = self._queued_counts[name]
        self._calls.append(record)

    async def execute(self, session: Session) -> list[queries.orchestrator.CommittedExecutionRow]:
        if self._subgraph_threads:  # This precedes the commit, so that erasure finds every stored checkpoint.
            execution_ids, thread_ids = zip(*self._subgraph_threads, strict=True)
            await queries.removal.register_subgraph_threads(
                session, execution_ids=list(execution_ids), thread_ids=list(thread_ids)
            )
        return await queries.orchestrator.commit_executions(
            session,
            commits=encode_rows(self._commits),
            checkpoints=encode_rows(self._checkpoints),
            blobs=encode_rows(self._blobs),
            writes=encode_rows(self._writes),
            calls=encode_rows(self._calls),
            done=encode_rows(self._finished_calls),
            windows=to_json(self._queue_windows).decode(),
            payloads=self._payloads.to_bytearray(),
            blocks=encode_rows(self._payloads.blocks),
        )


async def commit_batch(
    session: Session, commits: Sequence[ExecutionCommit]
) -> list[queries.orchestrator.CommittedExecutionRow]:
    """Write `commits`, and return a row for each one that was written. The others had a stale fencing token."""
    batch = _CommitBatch()
    for commit in commits:
        batch.add_commit(commit)
    return await batch.execute(session)


async def publish_delegations(
    bus: MessageBus, commit: ExecutionCommit, row: queries.orchestrator.CommittedExecutionRow
) -> bool:
    """Publish the admitted calls of a written `commit`. Return whether it gives the ledger work that is due soon."""
    awaiting_admission_ids = set(row.awaiting_admission_ids or ())
    has_due_work = bool(row.needs_finalization or awaiting_admission_ids)
    for new_call in commit.calls:
        call = new_call.call
        if call.is_queued and not row.needs_finalization and call.receipt.id not in awaiting_admission_ids:
            await bus.publish_delegation(call.receipt, row.now)
        has_due_work = has_due_work or (
            call.due_at is not None and call.due_at - call.now < TIMER_POLL_INTERVAL_SECONDS
        )
    return has_due_work


def _add_payload(
    payloads: PayloadBuffer,
    commit: ExecutionCommit,
    data: bytes | None,
    *,
    is_direct: bool = False,
    min_bytes: int = MIN_SHARED_BYTES,
) -> tuple[int | None, int | None]:
    """`is_direct` is for a direct grant, whose payloads travel in messages and are seldom read from the database."""
    if (stored := commit.stored_blocks) is None:
        return payloads.add(data)
    if is_direct:
        return payloads.add_with_latest_string(data, commit.execution_id, stored, min_bytes)
    return payloads.add_shared(data, commit.execution_id, stored.conversation_id, stored.digests, min_bytes)


def _build_commit_record(commit: ExecutionCommit, events: list[_Event], payloads: PayloadBuffer) -> _CommitRecord:
    record: _CommitRecord = {
        "id": commit.execution_id,
        "token": commit.token,
        "heads": commit.heads,
        "events": len(events),
        "opens": bool(commit.calls),
    }
    if events:
        record["event_batches"] = [
            {
                "number": min(start + MAX_EVENTS_PER_ROW, len(events)),
                "events": events[start : start + MAX_EVENTS_PER_ROW],
            }
            for start in range(0, len(events), MAX_EVENTS_PER_ROW)
        ]
    if commit.has_recorded_values:
        record["records"] = True
    if any(new_call.call.receipt.undo for new_call in commit.calls):
        record["undoes"] = True
    if commit.start_fingerprint:
        record["starts_on"] = commit.start_fingerprint
    if commit.reserves_position:
        record["reserves"] = True
    if result := commit.result:
        receipt = result.call.receipt
        record["result"], record["result_receipt"] = receipt.id, serialize_receipt(receipt)
        record["result_position"], record["result_task"] = result.position, commit.finished_calls.get(receipt.id)
        record["result_start"], record["result_size"] = _add_payload(
            payloads, commit, result.call.output, is_direct=True, min_bytes=MIN_SPLIT_RESULT_BYTES
        )
    if commit.has_progress:
        record["progress"] = True
    if commit.stop_reason:
        record["stop"], record["seen"] = commit.stop_reason, commit.seen_position
        record["start"], record["size"] = _add_payload(payloads, commit, commit.output)
        record["error"] = commit.error.model_dump() if commit.error else None
        record["attention"] = commit.attention.model_dump() if commit.attention else None
    return record


def _build_call_record(
    commit: ExecutionCommit, new_call: NewCall, event_number: int, payloads: PayloadBuffer
) -> _CallRecord:
    call, receipt = new_call.call, new_call.call.receipt
    start, size = _add_payload(payloads, commit, new_call.input, is_direct=receipt.active_attempt is not None)
    record: _CallRecord = {
        "execution": commit.execution_id,
        "id": receipt.id,
        "number": event_number,
        "name": receipt.name,
        "step": new_call.checkpoint_id,
        "task": commit.finished_calls.get(receipt.id, new_call.task_path),
        "done": receipt.id in commit.finished_calls,
        "receipt": serialize_receipt(receipt),
        "state": receipt.state,
        "wait_reason": receipt.wait_reason,
        "due": None if call.due_at is None else call.due_at - call.now,
        "undo": receipt.undo is not None,
        "start": start,
        "size": size,
    }
    if attempt := receipt.active_attempt:
        record["worker"] = attempt.worker
    if new_call.evidence is not None:
        record["evidence_start"], record["evidence_size"] = _add_payload(payloads, commit, new_call.evidence)
    if new_call.serialized_value is not None:
        record["output_start"], record["output_size"] = _add_payload(payloads, commit, call.output)
        record["serialized_value_start"], record["serialized_value_size"] = _add_payload(
            payloads, commit, new_call.serialized_value
        )
    return record

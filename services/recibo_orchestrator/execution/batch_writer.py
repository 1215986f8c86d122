"""The single writer of a process: it commits the buffers of all executions, then publishes the calls in them."""

import asyncio
import contextvars
import dataclasses
import functools
import time
from collections.abc import Iterable

from recibo_contracts import limits
from recibo_contracts.errors import Failure, Unavailable, describe_error
from recibo_contracts.serialization.codec import SchemaDocument
from recibo_orchestrator.dispatch.dispatcher import DirectDispatcher
from recibo_orchestrator.execution.commit_buffer import CommitBuffer, PendingCommit
from recibo_orchestrator.execution.commit_publisher import CommitPublisher
from recibo_platform.database.connection import describe_database_error
from recibo_platform.database.row_locks import RowLocked
from recibo_platform.engine.calls.batch_commit import ExecutionCommit
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.calls.receipts import UnparsableReceipt, build_quarantine_attention
from recibo_platform.engine.calls.withdrawals import commit_with_withdrawals
from recibo_platform.engine.schema_registry import SchemaRegistry
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import spawn_task

MAX_COMMIT_DELAY_SECONDS = 0.05
"""The longest that a checkpoint with no call is buffered. Usually a call follows sooner, and both share one commit."""
_MAX_BATCH_COMMITS = 256
_MAX_BATCH_BYTES = 16 * limits.MIB


class BatchWriter:
    def __init__(self, call_service: CallService, registry: SchemaRegistry, dispatcher: DirectDispatcher) -> None:
        self._call_service = call_service
        self._dispatcher = dispatcher
        self._publisher = CommitPublisher(call_service.bus, dispatcher)
        self._registry = registry
        self._immediate_buffers: dict[CommitBuffer, None] = {}
        self._delayed_buffers: dict[CommitBuffer, None] = {}
        self._deferred_buffers: dict[CommitBuffer, bool] = {}
        """The buffers whose commit waits for a locked row, each with whether its next commit is scheduled."""
        self._delay_timer: asyncio.TimerHandle | None = None
        self._is_writing = False
        self._pending_schemas: set[SchemaDocument] = set()

    def add_schemas(self, schemas: Iterable[SchemaDocument]) -> None:
        """Save `schemas` before the next commit, whose calls refer to them."""
        self._pending_schemas.update(schemas)

    def schedule_immediate_commit(self, buffer: CommitBuffer) -> None:
        self._immediate_buffers[buffer] = None
        if not self._is_writing:
            self._is_writing = True
            # The calling node's context would keep its execution in memory.
            contextvars.Context().run(spawn_task, self._write_batches())

    def schedule_delayed_commit(self, buffer: CommitBuffer) -> None:
        self._delayed_buffers[buffer] = None
        if self._delay_timer is None:
            self._delay_timer = asyncio.get_running_loop().call_later(
                MAX_COMMIT_DELAY_SECONDS, self._flush_delayed, context=contextvars.Context()
            )

    def _flush_delayed(self) -> None:
        self._delay_timer = None
        for buffer in self._delayed_buffers:
            self.schedule_immediate_commit(buffer)

    async def _write_batches(self) -> None:
        try:
            while self._immediate_buffers:
                batch = self._take_batch()
                await self._write_batch(batch)
                for pending in batch:
                    for direct_attempt in pending.direct_attempts:
                        direct_attempt.offer.mark_grant_sent()
        finally:
            self._is_writing = False

    def _take_batch(self) -> list[PendingCommit]:
        batch, byte_count = [], 0
        for buffer in list(self._immediate_buffers)[:_MAX_BATCH_COMMITS]:
            del self._immediate_buffers[buffer]
            self._delayed_buffers.pop(buffer, None)
            if buffer in self._deferred_buffers:
                self._deferred_buffers[buffer] = True
            elif pending := buffer.take_commit():
                batch.append(self._grant_calls(pending))
                byte_count += pending.commit.payload_size
            if byte_count > _MAX_BATCH_BYTES:
                break
        return batch

    def _grant_calls(self, pending: PendingCommit) -> PendingCommit:
        owner, commit = pending.buffer.owner, pending.commit
        direct_attempts = self._dispatcher.grant_calls(commit) if owner.allows_direct_dispatch else []
        if not direct_attempts:
            return pending
        commit.reserve_position(owner.can_record_result(direct_attempts[0].new_call.call.receipt.id))
        return pending._replace(direct_attempts=direct_attempts)

    async def _write_batch(self, batch: list[PendingCommit]) -> None:
        """Write `batch`. If a row stays locked, retry each commit separately, outside the writer's loop."""
        try:
            await self._attempt_batch(batch)
        except RowLocked:
            for pending in batch:
                if pending.buffer in self._deferred_buffers:  # This is already the commit's own task.
                    raise
                self._deferred_buffers[pending.buffer] = False
                spawn_task(self._write_deferred_commit(pending))

    async def _write_deferred_commit(self, pending: PendingCommit) -> None:
        try:
            await self._call_service.row_locks.retry_until_unlocked(
                pending.commit.execution_id, functools.partial(self._attempt_batch, [pending])
            )
        finally:
            if self._deferred_buffers.pop(pending.buffer):
                self.schedule_immediate_commit(pending.buffer)

    async def _attempt_batch(self, batch: list[PendingCommit]) -> None:
        sent_at = time.monotonic()
        try:
            while self._pending_schemas:
                schema = next(iter(self._pending_schemas))
                await self._registry.save_schema(schema)
                self._pending_schemas.discard(schema)
            commits = [pending.commit for pending in batch]
            rows = await commit_with_withdrawals(self._call_service, commits) if batch else []
        except RowLocked:
            raise
        except Unavailable as error:
            log.warning("commit of unknown outcome; recovering", reason=str(error), executions=len(batch))
            for pending in batch:
                pending.buffer.finish_commit(pending, is_written=False)
            return
        except Exception as error:
            await self._isolate_failure(batch, error)
            return
        rows_by_id = {row.id: row for row in rows}
        written = [(pending, row) for pending in batch if (row := rows_by_id.get(pending.commit.execution_id))]
        await self._publisher.publish_commits(written, sent_at)
        for pending, row in written:
            pending.buffer.finish_commit(pending, is_written=True, awaits_admission=bool(row.awaiting_admission_ids))
        if len(written) < len(batch):
            await self._handle_rejected_commits(
                [pending for pending in batch if pending.commit.execution_id not in rows_by_id]
            )

    async def _handle_rejected_commits(self, batch: list[PendingCommit]) -> None:
        """Repeat each commit that only its result's call prevented. The others had a stale fencing token."""
        results = [(pending.commit.token, pending.commit.result) for pending in batch if pending.commit.result]
        try:
            saved_call_ids = await self._dispatcher.save_conflicting_results(results) if results else set()
        except Exception as error:
            log.warning("results could not be saved; recovering", reason=describe_database_error(error))
            saved_call_ids = set()
        repeated_batch = []
        for pending in batch:
            if (result := pending.commit.result) and result.report.call in saved_call_ids:
                pending.commit.remove_result()
                repeated_batch.append(pending)
            else:
                pending.buffer.finish_commit(pending, is_written=False)
        if repeated_batch:
            await self._write_batch(repeated_batch)

    async def _isolate_failure(self, batch: list[PendingCommit], error: Exception) -> None:
        """Retry a batch that PostgreSQL rejected, so that only the execution with the rejected data fails."""
        if len(batch) > 1:
            for pending in batch:
                await self._write_batch([pending])
            return
        for pending in batch:
            commit, reason = pending.commit, describe_database_error(error)
            log.error("commit refused", execution_id=commit.execution_id, reason=reason)
            message = describe_error(Unavailable(f"PostgreSQL refused this execution's state: {reason}"))
            failure = Failure(category="graph_error", message=message)
            failure_commit = ExecutionCommit(
                commit.execution_id, commit.token, commit.start_fingerprint, stop_reason="failed", error=failure
            )
            if isinstance(error, UnparsableReceipt):  # The commit has a withdrawal of that call.
                attention = build_quarantine_attention(commit.execution_id, error.call_id, error.cause, is_stopped=True)
                failure_commit = dataclasses.replace(
                    failure_commit, stop_reason="attention", error=None, attention=attention
                )
            if commit == failure_commit:
                pending.buffer.finish_commit(pending, is_written=False)
            else:
                await self._write_batch([pending._replace(commit=failure_commit, direct_attempts=())])

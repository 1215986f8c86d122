"""Publishes the messages that written commits cause: grants, delegations, outputs and notifications."""

from recibo_contracts import limits, messages
from recibo_orchestrator.dispatch.dispatcher import DirectDispatcher
from recibo_orchestrator.execution.commit_buffer import PendingCommit
from recibo_platform.database.queries.orchestrator import CommittedExecutionRow
from recibo_platform.engine.calls.batch_commit import publish_delegations
from recibo_platform.messaging.message_bus import MessageBus

_MAX_OUTPUT_BYTES = 16 * 1024
"""Every API replica receives each output, so a larger one is read from the database."""

type WrittenCommit = tuple[PendingCommit, CommittedExecutionRow]


class CommitPublisher:
    def __init__(self, bus: MessageBus, dispatcher: DirectDispatcher) -> None:
        self._bus = bus
        self._dispatcher = dispatcher

    async def publish_commits(self, written_commits: list[WrittenCommit], sent_at: float) -> None:
        """`sent_at` is a monotonic time before the start of the commits' transaction."""
        has_due_work = False
        for pending, row in written_commits:
            if pending.commit.result:
                self._dispatcher.acknowledge_result(pending.commit.result, row.now)
            await self._publish_grants(pending, row, sent_at)
            has_due_work = await publish_delegations(self._bus, pending.commit, row) or has_due_work
        await self._publish_ended_executions(written_commits)
        if has_due_work:
            await self._bus.publish_notification("due")
        if any(row.runnable for _, row in written_commits):
            await self._bus.publish_notification("runnable")

    async def _publish_grants(self, pending: PendingCommit, row: CommittedExecutionRow, sent_at: float) -> None:
        for direct_attempt in pending.direct_attempts:
            if row.reserved_position:
                pending.buffer.owner.expect_result(direct_attempt, row.last_result_position, row.reserved_position)
            # The stored start is an estimate. The worker's deadline must not be later than the stored deadline.
            granted_at = sent_at - max(row.now - direct_attempt.attempt.started, 0)
            await self._dispatcher.publish_grant(direct_attempt, granted_at, bool(row.reserved_position))

    async def _publish_ended_executions(self, written_commits: list[WrittenCommit]) -> None:
        ended_ids, completed_executions, remaining_bytes = [], [], limits.MAX_INLINE_BYTES
        for pending, row in written_commits:
            commit = pending.commit
            if commit.stop_reason in ("completed", "failed"):
                ended_ids.append(commit.execution_id)
            if (
                commit.output is not None
                and pending.buffer.owner.is_output_awaited
                and len(commit.output) <= min(_MAX_OUTPUT_BYTES, remaining_bytes)
                and not (row.needs_finalization or row.has_alert)
            ):
                remaining_bytes -= len(commit.output)
                output = commit.output.decode()
                mac = messages.compute_output_mac(commit.token, row.id, output, row.now)
                completed_executions.append(
                    messages.CompletedExecution(id=row.id, output=output, ended_at=row.now, mac=mac)
                )
        if ended_ids:
            notification = messages.Notification(
                v=messages.SCHEMA_VERSION, ended_ids=tuple(ended_ids), completed_executions=tuple(completed_executions)
            )
            await self._bus.publish_notification("ended", notification)

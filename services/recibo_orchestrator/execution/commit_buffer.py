"""Collects what one execution has to write, until the `BatchWriter` commits it in one transaction."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from recibo_contracts.calls.models import WithdrawalState
from recibo_contracts.errors import Failure
from recibo_contracts.http import Attention
from recibo_contracts.serialization.codec import SchemaDocument
from recibo_orchestrator.dispatch.dispatcher import DirectAttempt
from recibo_orchestrator.state.call_history import CallEntry, CallHistory
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_platform.engine.calls.batch_commit import DirectResult, ExecutionCommit, NewCall, StopReason

MIN_PROGRESS_SECONDS = 1.0
"""A crash loses the checkpoints that were buffered, so a recovery commits those again before it reaches the crash.
Only a checkpoint that is committed this long after the recovery's first one is progress."""


class CommitScheduler(Protocol):
    """Decides when a buffer is committed. `BatchWriter` implements it."""

    def schedule_immediate_commit(self, buffer: CommitBuffer) -> None: ...

    def schedule_delayed_commit(self, buffer: CommitBuffer) -> None: ...

    def add_schemas(self, schemas: Iterable[SchemaDocument]) -> None: ...


class BufferOwner(ExecutionControl, Protocol):
    @property
    def is_output_awaited(self) -> bool:
        """Whether an API request waits for the execution's output."""

    @property
    def allows_direct_dispatch(self) -> bool: ...

    def can_record_result(self, call_id: str) -> bool:
        """Return whether the graph could continue with the result of `call_id` before that result is committed."""

    def expect_result(self, direct_attempt: DirectAttempt, previous_position: int, position: int) -> None:
        """Prepare for the result of `direct_attempt`, which gets `position` if it follows `previous_position`."""

    def handle_commit(self, commit: ExecutionCommit, is_written: bool) -> None:
        """Act on the outcome of `commit`, before the coroutines that wait for it resume."""


class PendingCommit(NamedTuple):
    """A commit that has left its buffer, and whose outcome is not known yet."""

    buffer: CommitBuffer
    commit: ExecutionCommit
    waiters: list[asyncio.Future[None]]
    has_result: bool
    """Whether `commit` had a result when it left the buffer. The writer removes one that it stores separately."""
    direct_attempts: Sequence[DirectAttempt] = ()


class CommitBuffer:
    def __init__(
        self,
        owner: BufferOwner,
        writer: CommitScheduler,
        call_history: CallHistory,
        drain_checkpoints: Callable[[ExecutionCommit], None],
        *,
        tracks_progress: bool,
        start_fingerprint: str | None = None,
    ) -> None:
        """`tracks_progress` is for an execution that was taken over, whose takeover count progress resets.

        `start_fingerprint` is set after an eager start, which the first commit records.
        """
        self.owner = owner
        self._uncommitted_result_count = 0
        self.is_awaiting_admission = False
        """Whether a call that was committed since the latest result entered the admission queue."""
        self._writer = writer
        self._call_history = call_history
        self._drain_checkpoints = drain_checkpoints
        self.has_progress = not tracks_progress
        """Whether the execution has passed the point at which its previous orchestrator crashed, if one did."""
        self._tracks_progress = tracks_progress
        self._first_checkpoint_at: float | None = None
        self._commit: ExecutionCommit | None = ExecutionCommit(owner.id, owner.token, start_fingerprint)
        """None once the last commit has been taken, or the buffer has been discarded."""
        self._waiters: list[asyncio.Future[None]] = []

    # Filling the buffer

    def add_call(self, call: NewCall, schemas: Iterable[SchemaDocument]) -> None:
        assert self._commit is not None
        self._commit.calls.append(call)
        self._writer.add_schemas(schemas)
        self._writer.schedule_immediate_commit(self)

    def add_result(self, result: DirectResult) -> None:
        """Store `result` with the next commit. The graph's next call usually causes that commit."""
        assert self._commit is not None and self._commit.result is None
        self._commit.result, self._uncommitted_result_count = result, self._uncommitted_result_count + 1
        self._writer.schedule_delayed_commit(self)

    def add_withdrawal(self, call_id: str, withdrawal: WithdrawalState) -> None:
        if self._commit and not self.owner.is_closed:
            self._commit.withdrawals[call_id] = withdrawal
            self._writer.schedule_immediate_commit(self)

    def transfer_call_ownership(self, entry: CallEntry, owner_path: str) -> None:
        """Make `owner_path` the owner of `entry`, both in the call history and in the next commit."""
        if self._commit and entry.owner_path not in (owner_path, ""):
            self._call_history.transfer_ownership(entry, owner_path)
            self._commit.finished_calls[entry.id] = owner_path

    def clear_ownership_transfers(self) -> None:
        """Drop the transfers of a step that has ended. A recovery loads only the calls of the head's step."""
        if self._commit:
            self._commit.finished_calls.clear()

    def set_outcome(
        self,
        reason: StopReason,
        seen_position: int,
        output: bytes | None,
        error: Failure | None,
        attention: Attention | None,
    ) -> None:
        """Make the next commit the last one of this run."""
        commit = self._commit
        assert commit is not None
        commit.stop_reason, commit.seen_position = reason, seen_position
        commit.output, commit.error, commit.attention = output, error, attention

    def record_progress(self) -> None:
        """Reset the takeover count with a commit that follows shortly."""
        self.has_progress = True
        self._writer.schedule_delayed_commit(self)

    def discard(self) -> None:
        self._commit = None

    def clear_admission_wait(self) -> None:
        self.is_awaiting_admission = False

    # Committing

    def schedule_immediate_commit(self) -> None:
        self._writer.schedule_immediate_commit(self)

    def schedule_delayed_commit(self) -> None:
        self._writer.schedule_delayed_commit(self)

    async def wait_for_commit(self) -> None:
        """Wait until everything that is buffered is committed."""
        if self.owner.is_closed:
            await self.owner.halt()
        self._waiters.append(waiter := self.owner.loop.create_future())
        self._writer.schedule_immediate_commit(self)
        await waiter

    async def wait_for_result_commit(self) -> None:
        """Wait until every result that the graph has received is committed."""
        if self._uncommitted_result_count:
            await self.wait_for_commit()

    def cancel_waiters(self) -> None:
        for waiter in self._waiters:
            waiter.cancel()

    def take_commit(self) -> PendingCommit | None:
        """Remove and return the buffer's contents, including the checkpointer's rows."""
        commit, waiters = self._commit, self._waiters
        if commit is None:
            return None
        self._commit = None if commit.stop_reason else ExecutionCommit(commit.execution_id, commit.token)
        self._waiters = []
        self._drain_checkpoints(commit)
        if self._tracks_progress:
            commit.has_progress = self.has_progress = self.has_progress or self._detect_progress(commit)
        return PendingCommit(self, commit, waiters, commit.result is not None)

    def _detect_progress(self, commit: ExecutionCommit) -> bool:
        if commit.heads:
            self._first_checkpoint_at = self._first_checkpoint_at or time.monotonic()
            if time.monotonic() - self._first_checkpoint_at >= MIN_PROGRESS_SECONDS:
                return True
        # A call that replaces a recorded one is not progress: the node may make one before every crash.
        return bool(commit.stop_reason or (commit.calls and not self._call_history.list_unreplayed_calls()))

    def finish_commit(self, pending: PendingCommit, *, is_written: bool, awaits_admission: bool = False) -> None:
        """Report the outcome of `pending`. `is_written` is False if it was fenced off or its outcome is unknown."""
        self.is_awaiting_admission |= awaits_admission
        if is_written:
            pending.commit.mark_blocks_stored()
            self._uncommitted_result_count -= pending.has_result
        self.owner.handle_commit(pending.commit, is_written)
        for waiter in pending.waiters:
            if self.owner.is_closed:
                waiter.cancel()
            elif not waiter.done():
                waiter.set_result(None)

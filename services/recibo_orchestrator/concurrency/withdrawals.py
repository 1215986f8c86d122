"""Withdraws a call when users' code cancels its `await`, and blocks later effects until the outcome is known.

A withdrawal is `active` once the node may have acted on it: a replay then gets no result from the call, and waits
for its own code to cancel the `await` again. It is `revoked` if the node raised without making another call, because
a retry of that node has to make the call again.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from langgraph.errors import GraphInterrupt

from recibo_contracts.calls.models import WithdrawalState
from recibo_contracts.http import Action, Attention
from recibo_contracts.ids import compute_call_id
from recibo_contracts.messages import CallResult
from recibo_orchestrator.concurrency.propagation import wait_for_propagation
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_orchestrator.state.call_history import CallEntry
from recibo_orchestrator.state.task_attempt import TaskAttempt, is_stale_attempt
from recibo_orchestrator.state.tool_runs import was_cancelled_with_tool
from recibo_platform.engine.calls.call_formatting import format_call


class WithdrawingExecution(ReplayedExecution, Protocol):
    @property
    def is_cancelling(self) -> bool:
        """Whether the graph's own asyncio task is being cancelled."""

    @property
    def timeouts(self) -> DurableTimeouts: ...


class DurableTimeouts(Protocol):
    """The part of `TimeoutTracker` that affects a new effect. A timeout can withdraw a call, or end a wait for one."""

    @property
    def has_expired_timer(self) -> bool: ...

    def start_enclosing_timers(self, waiter: CallWaiter) -> None: ...


class CallWaiter(asyncio.Future[CallResult]):
    """One `await` of the call `entry`. `Task.cancel()` calls `cancel` synchronously, before the caller continues."""

    def __init__(
        self, tracker: WithdrawalTracker, graph_task: GraphTask, entry: CallEntry, attempt: TaskAttempt | None
    ) -> None:
        super().__init__(loop=graph_task.loop)
        self.graph_task = graph_task
        self.entry = entry
        self.attempt = attempt
        self._tracker = tracker

    def cancel(self, msg: Any | None = None) -> bool:
        self._tracker.handle_cancellation(self)
        return super().cancel(msg)


class WithdrawalTracker:
    def __init__(
        self, execution: WithdrawingExecution, buffer_withdrawal: Callable[[str, WithdrawalState], None]
    ) -> None:
        self.waiters: dict[CallWaiter, None] = {}
        """The awaits that have neither returned nor been cancelled."""
        self._execution = execution
        self._buffer_withdrawal = buffer_withdrawal
        self._released_call_ids = execution.released_call_ids
        self._withdrawn_effects: dict[CallEntry, None] = {}
        """Withdrawn effects and child flows that may have been applied."""
        self._blocked_waiters: dict[CallWaiter, None] = {}
        """The waiters that block a task until one of `_withdrawn_effects` settles."""
        self._revocable_calls: dict[CallEntry, GraphTask] = {}
        """Withdrawn calls and expired timeouts after which the task has made no further call."""
        self._calls_without_waiter: dict[CallEntry, GraphTask] = {}
        """Calls that lost their waiter to an exception. They stay open in case the task runs again."""
        self._failed_steps: dict[str, str] = {}
        """By path, the checkpoint id of each task that raised."""
        self._effect_waiter_count = 0
        self._has_earlier_effect = False
        """Whether an effect has been awaited since an earlier iteration of the event loop."""

    # Call ids and waiters

    def resolve_call_id(self, requested_id: str) -> str:
        """Return the id of the call to use for `requested_id`, skipping the calls that are superseded."""
        history = self._execution.call_history
        while (entry := history.entries.get(requested_id)) and (entry.is_superseded or was_cancelled_with_tool(entry)):
            entry.mark_requested()
            history.mark_replayed(entry)
            requested_id = self.derive_successor_id(requested_id)
        return requested_id

    def derive_successor_id(self, previous_id: str) -> str:
        return compute_call_id(self._execution.id, "successor", previous_id)

    def create_waiter(self, graph_task: GraphTask, entry: CallEntry, attempt: TaskAttempt | None) -> CallWaiter:
        """Request `entry` for `graph_task`, and return its result's future, to pass to `remove_waiter` later."""
        graph_task.mark_requested(entry)
        self._track_waiter(waiter := CallWaiter(self, graph_task, entry, attempt))
        graph_task.sequencer.add_waiter(entry, waiter)
        for ancestor in graph_task.iterate_ancestors() if entry.is_from_earlier_run else ():
            ancestor.sequencer.schedule_delivery_if_delayed()
        return waiter

    def remove_waiter(self, waiter: CallWaiter) -> None:
        self._untrack_waiter(waiter)
        waiter.graph_task.sequencer.remove_waiter(waiter.entry, waiter)

    def _track_waiter(self, waiter: CallWaiter) -> None:
        self.waiters[waiter] = None
        self._calls_without_waiter.pop(waiter.entry, None)
        if not waiter.entry.is_timeout:
            _remove_handled_by(self._revocable_calls, waiter.graph_task)
        if self._may_apply_effects(waiter.entry):
            if not self._effect_waiter_count:
                self._has_earlier_effect = False
                self._execution.loop.call_soon(setattr, self, "_has_earlier_effect", True)
            self._effect_waiter_count += 1

    def _untrack_waiter(self, waiter: CallWaiter) -> None:
        if waiter in self.waiters:
            del self.waiters[waiter]
            self._effect_waiter_count -= self._may_apply_effects(waiter.entry)

    def _may_apply_effects(self, entry: CallEntry) -> bool:
        return self._execution.call_history.may_apply_effects(entry.kind, entry.name)

    def iterate_open_waiters(self) -> Iterator[CallWaiter]:
        """Yield the awaits that only the ledger can end, other than the timers of timeouts."""
        yield from self._blocked_waiters
        for waiter in self.waiters:
            if not (waiter.entry.result or waiter.entry.is_timeout or waiter.entry.is_withdrawn):
                yield waiter

    def list_awaited_withdrawn_calls(self) -> list[CallEntry]:
        """Return the withdrawn calls that a replay awaits and has not cancelled again."""
        return [waiter.entry for waiter in self.waiters if waiter.entry.is_withdrawn]

    # Withdrawing

    def handle_cancellation(self, waiter: CallWaiter) -> None:
        if waiter not in self.waiters:
            return
        self._untrack_waiter(waiter)
        graph_task, entry = waiter.graph_task, waiter.entry
        if self._execution.is_closed or entry.kind == "record" or (waiter.attempt and waiter.attempt.is_stale):
            return
        if any(other is not waiter and not other.done() for other in graph_task.sequencer.waiters.get(entry, ())):
            return
        if not entry.is_timeout and self._is_cancelled_by_exception(graph_task):
            self._calls_without_waiter[entry] = graph_task
        else:
            self._withdraw(entry, graph_task)

    def _is_cancelled_by_exception(self, graph_task: GraphTask) -> bool:
        """Whether the task itself raised, is unwinding for an `interrupt()`, or was cancelled with its graph."""
        if graph_task.is_finished or self._execution.is_cancelling or isinstance(sys.exception(), GraphInterrupt):
            return True
        failed_steps = self._failed_steps.values()
        return any(
            ancestor.checkpoint_id in failed_steps and ancestor.is_cancelling
            for ancestor in graph_task.iterate_ancestors()
        )

    def _withdraw(self, entry: CallEntry, graph_task: GraphTask) -> None:
        self._revocable_calls[entry] = graph_task
        if entry.withdrawal != "active":
            entry.mark_withdrawn()
            self._buffer_withdrawal(entry.id, "active")
            self.track_entry(entry)

    def track_entry(self, entry: CallEntry) -> None:
        if entry.withdrawal == "active" and self._may_apply_effects(entry) and entry.id not in self._released_call_ids:
            self._withdrawn_effects[entry] = None

    def record_expiry(self, timer: CallEntry, graph_task: GraphTask) -> None:
        self._revocable_calls[timer] = graph_task

    def record_start(self, graph_task: GraphTask) -> None:
        self._failed_steps.pop(graph_task.path, None)

    def record_failure(self, graph_task: GraphTask) -> None:
        self._failed_steps[graph_task.path] = graph_task.checkpoint_id

    def record_restart(self, graph_task: GraphTask) -> None:
        """Stop tracking the calls of `graph_task` that have no waiter, because its new attempt can await them again."""
        self._calls_without_waiter = {
            entry: owner for entry, owner in self._calls_without_waiter.items() if not graph_task.contains(owner)
        }

    def revoke_withdrawals(self, graph_task: GraphTask | None = None) -> None:
        """Revoke the withdrawals that directly preceded the exception of `graph_task`, or of the whole graph."""
        for entry, owner in list(self._revocable_calls.items()):
            if graph_task is None or graph_task.contains(owner):
                del self._revocable_calls[entry]
                self._withdrawn_effects.pop(entry, None)
                entry.revoke_withdrawal()
                self._buffer_withdrawal(entry.id, "revoked")
                self.unblock_tasks(entry)

    # Blocking the effects that follow a withdrawal

    async def wait_before_new_effect(self, graph_task: GraphTask) -> None:
        """Wait until no withdrawn effect can be applied, or stop the execution if one was applied."""
        if (self._effect_waiter_count and self._has_earlier_effect) or self._execution.timeouts.has_expired_timer:
            await wait_for_propagation()
        await self._wait_until_unapplied(graph_task)

    async def finalize_task(self, graph_task: GraphTask) -> None:
        """Withdraw the calls that `graph_task` left open when it returned, then block it like a new effect."""
        if is_stale_attempt():
            return
        if graph_task.child_count:
            await wait_for_propagation()
        if graph_task.sequencer.waiters or graph_task.sequencer.blocked_waiters or graph_task.child_count:
            for waiter in [waiter for waiter in self.waiters if _is_cancelled_with(waiter.graph_task, graph_task)]:
                waiter.cancel()
        history = self._execution.call_history
        unreplayed_entries = (
            () if graph_task.child_count else self._execution.replay_progress.iterate_pending(graph_task.path)
        )
        for entry in (*history.entries_by_task.get(graph_task.path, ()), *unreplayed_entries):
            is_open = not (entry.result or entry.withdrawal or entry.kind == "record")
            if is_open and entry.id not in history.unreplayed_effects and entry.id not in self._released_call_ids:
                self._withdraw(entry, graph_task)
        await self._wait_until_unapplied(graph_task)
        _remove_handled_by(self._revocable_calls, graph_task)

    async def _wait_until_unapplied(self, graph_task: GraphTask) -> None:
        for entry in _remove_handled_by(self._calls_without_waiter, graph_task):
            self._withdraw(entry, graph_task)
        while self._withdrawn_effects:
            if self.stop_if_applied():
                await self._execution.halt()
            if self._withdrawn_effects:
                await self.wait_until_settled(graph_task, next(iter(self._withdrawn_effects)))

    async def wait_until_settled(self, graph_task: GraphTask, entry: CallEntry) -> None:
        waiter = CallWaiter(self, graph_task, entry, None)
        self._blocked_waiters[waiter] = None
        graph_task.sequencer.add_blocked_waiter(waiter)
        self._execution.record_activity()
        self._execution.timeouts.start_enclosing_timers(waiter)
        try:
            await waiter
        finally:
            del self._blocked_waiters[waiter]
            graph_task.sequencer.remove_blocked_waiter(waiter)
        await graph_task.raise_if_stale()

    def unblock_tasks(self, entry: CallEntry) -> None:
        for waiter in self._blocked_waiters:
            if waiter.entry is entry and not waiter.done():
                waiter.graph_task.sequencer.remove_blocked_waiter(waiter)
                waiter.set_result(entry.result)  # type: ignore[arg-type]  # None if the withdrawal was revoked.

    # Stopping for an operator

    def stop_if_applied(self) -> bool:
        """Stop the execution and return True if a withdrawn effect was applied, or a withdrawn child flow ran."""
        self._withdrawn_effects = {entry: None for entry in self._withdrawn_effects if not entry.is_unapplied}
        applied = [entry for entry in self._withdrawn_effects if entry.result]
        if applied:
            first, execution_id = applied[0], self._execution.id
            outcome = "was applied" if first.kind == "effect" else "ran, and may have applied effects"
            self._execution.stop_for_attention(
                Attention.from_actions(
                    reason="withdrawn",
                    message=f"A node stopped waiting for {format_call(first.name, first.input_preview)} after it "
                    "had started, and "
                    f"continued without its result. It {outcome}. No later effect has started.",
                    actions=[
                        Action(
                            description="To run the node again with that result", command=f"recibo retry {execution_id}"
                        ),
                        Action(
                            description="To continue without the result",
                            command=f"recibo retry {execution_id} --release",
                        ),
                        Action(description="To end the execution", command=f"recibo cancel {execution_id}"),
                    ],
                    calls=self._list_related_call_ids(applied),
                )
            )
        return bool(applied)

    def stop_for_awaited_withdrawn_calls(self, withdrawn_entries: list[CallEntry]) -> None:
        first, execution_id = withdrawn_entries[0], self._execution.id
        self._execution.stop_for_attention(
            Attention.from_actions(
                reason="withdrawn",
                message=f"A node cancelled its wait for {format_call(first.name, first.input_preview)}, which "
                "withdrew that call. "
                "The node ran again and has not cancelled the wait, so the cause of the cancellation was not durable. "
                "Use asyncio.timeout or recibo.sleep for a timeout, and record() for any other cause.",
                actions=[
                    Action(description="To make the call again", command=f"recibo retry {execution_id}"),
                    Action(description="To end the execution", command=f"recibo cancel {execution_id}"),
                ],
                calls=self._list_related_call_ids(withdrawn_entries),
            )
        )

    def _list_related_call_ids(self, entries: list[CallEntry]) -> tuple[str, ...]:
        """Return the ids that a retry overrules: `entries`, and their nodes' later-ending timers and withdrawals."""
        opened_at = min(entry.result.opened_at if entry.result else entry.opened_at for entry in entries)
        root_paths = tuple(entry.task_path.partition("/")[0] for entry in entries)
        related = [
            entry
            for entry in self._execution.call_history.entries.values()
            if entry.task_path.startswith(root_paths)
            and entry.id not in self._released_call_ids
            and (entry.withdrawal == "active" or (entry.kind == "timer" and entry.result))
            and (entry.result is None or entry.result.settled_at > opened_at)
        ]
        return tuple(dict.fromkeys(entry.id for entry in (*entries, *related)))


def _remove_handled_by(owners: dict[CallEntry, GraphTask], graph_task: GraphTask) -> list[CallEntry]:
    """Remove and return the entries whose innermost running task is `graph_task`, or contains it."""
    handled = [
        entry
        for entry, owner in owners.items()
        if next(ancestor for ancestor in owner.iterate_ancestors() if not ancestor.is_finished).contains(graph_task)
    ]
    for entry in handled:
        del owners[entry]
    return handled


def _is_cancelled_with(inner: GraphTask, outer: GraphTask) -> bool:
    """Whether `inner` is `outer` or runs in one of its subgraphs. A `@task` may outlast its caller."""
    for ancestor in inner.iterate_ancestors():
        if ancestor is outer:
            return True
        if ancestor.parent is outer and ancestor.is_functional:
            return False
    return False

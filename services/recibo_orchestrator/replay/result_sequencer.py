"""Decides replay order: a graph task receives its call results one at a time, in the order of their ledger positions.

A replay therefore sees every race won by the same call. `CompletionOrder` merges the outcomes of subgraphs and
`@task`s into that sequence.
"""

import asyncio
import heapq

from recibo_contracts.messages import CallResult
from recibo_contracts.model_tokens import NODE_MODEL_CALL_NAME
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_orchestrator.replay.subgraph_completions import CompletionOrder, has_recorded_completions
from recibo_orchestrator.state.call_history import CallEntry

REPLAY_REQUEST_TIMEOUT_SECONDS = 1.0
"""How long later results wait for the task to request an earlier one again."""
LOOP_ITERATIONS_BETWEEN_RESULTS = 12
"""Event loop iterations between two results, enough for `asyncio.wait` or `as_completed` to act on the first."""

type ResultFuture = asyncio.Future[CallResult]


class ResultSequencer:
    """Holds the awaits of one graph task, and resolves them in order."""

    def __init__(self, execution: ReplayedExecution, task_id: str, task_path: str) -> None:
        self.waiters: dict[CallEntry, list[ResultFuture]] = {}
        self.blocked_waiters: dict[ResultFuture, None] = {}
        """Awaits of withdrawn calls, and waits for a withdrawn effect to settle. Neither gets a result from here."""
        self.completion_order: CompletionOrder | None = None
        self.result_position = 0
        """The position of the latest result that the current attempt has received."""
        self._execution = execution
        self._task_id = task_id
        self._task_path = task_path
        self._requested_entries: set[CallEntry] = set()
        self._result_heap: list[tuple[int, str, CallEntry]] = []
        self._is_paused = False
        self._request_timer: asyncio.TimerHandle | None = None

    def start_attempt(self) -> None:
        """Queue the recorded results of the task, none of which the new attempt has requested."""
        self.result_position = 0
        self._requested_entries.clear()
        self._result_heap = [
            (entry.result.position, entry.id, entry)
            for entry in self._execution.call_history.entries_by_task.get(self._task_path, ())
            if entry.result and _is_sequenced(entry)
        ]
        heapq.heapify(self._result_heap)
        self.completion_order = None
        if has_recorded_completions(self._execution.checkpointer, self._task_id):
            self.ensure_completion_order()

    def ensure_completion_order(self) -> CompletionOrder:
        """Start to record the order in which the task's subgraphs and `@task`s complete."""
        if self.completion_order is None:
            execution = self._execution
            self.completion_order = CompletionOrder(self, execution.loop, execution.checkpointer, self._task_id)
        return self.completion_order

    @property
    def has_undelivered_outcome(self) -> bool:
        """Whether an awaited result, or the outcome of a subgraph or `@task`, is known and not yet delivered."""
        return any(entry.result for entry in self.waiters) or bool(
            self.completion_order and self.completion_order.pending_deliveries
        )

    def mark_requested(self, entry: CallEntry) -> None:
        self._requested_entries.add(entry)

    def has_requested(self, entry: CallEntry) -> bool:
        return entry in self._requested_entries

    def has_result_up_to(self, position: float) -> bool:
        """Return whether the task has yet to receive a result whose position is at most `position`."""
        if not self._result_heap or self._result_heap[0][0] > position:
            return False
        return any(
            result_position <= position and (entry in self.waiters or entry not in self._requested_entries)
            for result_position, _, entry in self._result_heap
        )

    # Waiters

    def add_waiter(self, entry: CallEntry, waiter: ResultFuture) -> None:
        if entry.is_withdrawn:
            self.add_blocked_waiter(waiter)
        else:
            self.waiters.setdefault(entry, []).append(waiter)
            self.enqueue_result(entry)

    def remove_waiter(self, entry: CallEntry, waiter: ResultFuture) -> None:
        self.remove_blocked_waiter(waiter)
        if waiter in (waiters := self.waiters.get(entry, [])):
            waiters.remove(waiter)
            if not waiters:
                del self.waiters[entry]

    def add_blocked_waiter(self, waiter: ResultFuture) -> None:
        self.blocked_waiters[waiter] = None

    def remove_blocked_waiter(self, waiter: ResultFuture) -> None:
        self.blocked_waiters.pop(waiter, None)

    def cancel_waiters(self) -> None:
        for waiters in self.waiters.values():
            for waiter in waiters:
                waiter.cancel()
        for waiter in self.blocked_waiters:
            waiter.cancel()
        self.waiters, self.blocked_waiters = {}, {}
        if self.completion_order:
            self.completion_order.close()
        self._cancel_request_timer()

    # Delivery

    def enqueue_result(self, entry: CallEntry) -> None:
        if entry.result and (_is_sequenced(entry) or entry in self.waiters):
            heapq.heappush(self._result_heap, (entry.result.position if entry.is_ordered else 0, entry.id, entry))
            self.deliver_next_result()

    def schedule_delivery_if_delayed(self) -> None:
        """Check the next result again if it is waiting for the replay to request a recorded call."""
        if self._request_timer:
            self._execution.loop.call_soon(self.deliver_next_result)

    def deliver_next_result(self, has_timed_out: bool = False) -> None:
        """Deliver the result with the lowest position. Unless `has_timed_out`, wait until the replay has reached it."""
        execution = self._execution
        if self.completion_order and not self._is_paused and self.completion_order.deliver_next():
            self._pause(LOOP_ITERATIONS_BETWEEN_RESULTS)
        while self._result_heap and self.waiters and not self._is_paused:
            position, _, entry = self._result_heap[0]
            if self.completion_order and self.completion_order.is_result_blocked(position):
                return
            is_early = entry not in self._requested_entries or execution.replay_progress.is_behind(
                self._task_path, entry.result
            )
            if is_early and not has_timed_out:
                if self._request_timer is None:
                    self._request_timer = execution.loop.call_later(
                        REPLAY_REQUEST_TIMEOUT_SECONDS, self._handle_request_timeout
                    )
                return
            heapq.heappop(self._result_heap)
            self._cancel_request_timer()
            if waiters := self.waiters.pop(entry, None):
                for waiter in waiters:
                    if entry.result and not waiter.done():
                        waiter.set_result(entry.result)
                execution.record_activity()
                self.result_position = max(self.result_position, position)
                if self.waiters or self._result_heap or self.completion_order:
                    self._pause(LOOP_ITERATIONS_BETWEEN_RESULTS)

    def _pause(self, iteration_count: int) -> None:
        """Deliver nothing for `iteration_count` iterations of the event loop."""
        self._is_paused = iteration_count > 0
        if self._is_paused:
            self._execution.loop.call_soon(self._pause, iteration_count - 1)
        else:
            self.deliver_next_result()

    def _handle_request_timeout(self) -> None:
        self._request_timer = None
        self.deliver_next_result(has_timed_out=True)

    def _cancel_request_timer(self) -> None:
        if self._request_timer:
            self._request_timer.cancel()
            self._request_timer = None


def _is_sequenced(entry: CallEntry) -> bool:
    """Return whether later results must wait until the task has received the result of `entry`."""
    return entry.is_ordered and entry.name != NODE_MODEL_CALL_NAME and not (entry.is_withdrawn or entry.is_superseded)

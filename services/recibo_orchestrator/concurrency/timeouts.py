"""Backs a timeout around a call with a timer in the ledger, so that it expires on time across parks and crashes.

The timer's result is ordered with the task's other results, so a replay sees the same one first. A timeout that
covers no call gets no timer. `asyncio_patches` reports timeouts to this module, including LangGraph's.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.calls.models import CallPolicy
from recibo_orchestrator.concurrency.withdrawals import CallWaiter, WithdrawalTracker
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_orchestrator.replay.task_registry import TaskRegistry
from recibo_orchestrator.state.branches import get_current_branch
from recibo_orchestrator.state.call_history import TIMEOUT_CALL_NAME, CallEntry

_POLL_SECONDS = 0.005
_SUBGRAPH_REPLAY_SECONDS = 1.0
"""How long an expired timer waits for subgraphs to consume the results that preceded it."""
_MAX_REPLAY_SECONDS = 60.0
_INDIRECT_WAITS = (asyncio.Queue.get.__code__, asyncio.Event.wait.__code__)

_enclosing_deadlines: ContextVar[tuple[Deadline, ...]] = ContextVar("recibo.deadlines", default=())


class Deadline:
    """One timeout of `graph_task`, which expires at the event loop time `when`."""

    def __init__(
        self,
        tracker: TimeoutTracker,
        withdrawals: WithdrawalTracker,
        graph_task: GraphTask,
        origin: str,
        when: float,
        set_expiry: Callable[[float | None], None],
        *,
        covers_indirect_waits: bool,
    ) -> None:
        """`origin` names the code that set the timeout. `set_expiry` reschedules the in-memory timeout."""
        self.graph_task = graph_task
        self.expires_at = when
        self.task = asyncio.current_task()
        self.covers_whole_task = False
        self.covers_indirect_waits = covers_indirect_waits
        """Whether the timeout also covers the graph task's calls while `task` waits on a queue or an event.

        Those calls may be the producers for that queue or event.
        """
        self.timer_id = graph_task.call_ids.allocate_timeout_id(origin)
        self.timer: CallEntry | None = None
        self.waiter: CallWaiter | None = None
        self.is_closed = False
        self.started_at = graph_task.loop.time()
        self._tracker = tracker
        self._withdrawals = withdrawals
        self._branch = get_current_branch()
        self._set_expiry = set_expiry
        self._local_timer: asyncio.TimerHandle | None = None

    def cover_whole_task(self) -> None:
        """Cover every call of the graph task, including those that `task` does not await."""
        self.covers_whole_task = True

    def set_timer_id(self, timer_id: str) -> None:
        self.timer_id = timer_id

    def attach_timer(self, timer: CallEntry) -> None:
        self.timer, self.timer_id = timer, timer.id
        self._tracker.track_timer(timer)
        if self._local_timer is None:
            self._set_expiry(None)
            self._local_timer = self.graph_task.loop.call_at(self.expires_at, self._expire_locally)

    def wait_for_timer(self, timer: CallEntry) -> None:
        self.waiter = self._withdrawals.create_waiter(self.graph_task, timer, self.graph_task.attempt)
        self.waiter.add_done_callback(self._handle_timer_result)
        self._tracker.mark_waiting(self)

    def _handle_timer_result(self, waiter: Any) -> None:
        self._withdrawals.remove_waiter(waiter)
        if waiter is self.waiter:
            self.waiter = None
            if not self.is_closed:
                self._tracker.mark_not_waiting(self)
        if not waiter.cancelled() and not self._tracker.poll_if_replay_is_behind(self, waiter.entry):
            self._expire()

    def _expire_locally(self) -> None:
        """Expire if the task is running non-durable code. While a call is open, the ledger decides the order."""
        open_waiters = self._withdrawals.iterate_open_waiters()
        if self.waiter is None or not any(self.graph_task.contains(waiter.graph_task) for waiter in open_waiters):
            self._expire()

    def _expire(self) -> None:
        if not self.is_closed:
            if self.waiter:  # The timer stays open, so that a replay expires too.
                self._withdrawals.remove_waiter(self.waiter)
            if self.timer and not self.timer.is_withdrawn:
                self._withdrawals.record_expiry(self.timer, self.graph_task)
            if self._branch:
                self._branch.record_failure()
            self.waiter = None
            self.close()
            self._set_expiry(self.started_at)

    def close(self) -> None:
        self.is_closed = True
        self._tracker.remove_deadline(self)
        if self._local_timer:
            self._local_timer.cancel()
        if self.waiter:
            self.waiter.cancel()


class TimeoutTracker:
    def __init__(self, execution: ReplayedExecution, tasks: TaskRegistry, withdrawals: WithdrawalTracker) -> None:
        self._deadlines: dict[Deadline, None] = {}
        self._deadlines_without_waiter: dict[Deadline, None] = {}
        """The subset that `start_missing_timers` has to scan."""
        self._execution = execution
        self._tasks = tasks
        self._withdrawals = withdrawals
        self._is_scan_scheduled = False
        self._may_have_expired_timer = False

    def track_timer(self, timer: CallEntry) -> None:
        """Call this when `timer` gets its result, and when a deadline attaches it."""
        self._may_have_expired_timer |= _has_expired(timer)

    @property
    def has_expired_timer(self) -> bool:
        """Whether a timer has a result that its timeout has not acted on yet."""
        if self._may_have_expired_timer:
            self._may_have_expired_timer = any(_has_expired(deadline.timer) for deadline in self._deadlines)
        return self._may_have_expired_timer

    def add_deadline(self, deadline: Deadline) -> None:
        self._deadlines[deadline] = self._deadlines_without_waiter[deadline] = None
        _enclosing_deadlines.set((*(outer for outer in _enclosing_deadlines.get() if not outer.is_closed), deadline))
        if self._find_timer(deadline):
            self._wait_when_replayed(deadline)
        if self._withdrawals.waiters:
            self._schedule_scan()

    def remove_deadline(self, deadline: Deadline) -> None:
        self._deadlines.pop(deadline, None)
        self._deadlines_without_waiter.pop(deadline, None)

    def mark_waiting(self, deadline: Deadline) -> None:
        self._deadlines_without_waiter.pop(deadline, None)

    def mark_not_waiting(self, deadline: Deadline) -> None:
        self._deadlines_without_waiter[deadline] = None

    def start_enclosing_timers(self, waiter: CallWaiter) -> None:
        """Start the timers of the timeouts that enclose the current task, which is about to await `waiter`."""
        if not self._deadlines or waiter.entry.is_timeout or waiter.entry.kind == "record":
            return
        for deadline in _enclosing_deadlines.get():
            if not deadline.is_closed and deadline.timer:
                self._wait_when_replayed(deadline)
            elif not (deadline.is_closed or waiter.entry.result or waiter.entry.is_withdrawn):
                self._start_timer(deadline)
        self._schedule_scan()

    def _schedule_scan(self) -> None:
        if not self._is_scan_scheduled:
            self._is_scan_scheduled = True
            self._execution.loop.call_soon(self.start_missing_timers)

    def start_missing_timers(self) -> bool:
        """Start a timer for each timeout that waits for an open call in another asyncio task.

        Returns:
            Whether any timer was started.
        """
        self._is_scan_scheduled = False
        for deadline in [deadline for deadline in self._deadlines_without_waiter if deadline.timer]:
            self._wait_when_replayed(deadline)
        # A timeout whose timer was withdrawn in an earlier run needs another if it waits for a call again.
        candidates = [
            deadline
            for deadline in self._deadlines_without_waiter
            if not deadline.timer or (deadline.timer.is_withdrawn and deadline.graph_task.is_waiting)
        ]
        if not candidates or self._execution.is_closed:
            return False
        waiters = list(self._withdrawals.iterate_open_waiters())
        awaiting = {future for waiter in waiters for future in _iterate_awaiting(waiter)}
        waiting_tasks = {graph_task for waiter in waiters for graph_task in waiter.graph_task.iterate_ancestors()}
        covering = [
            deadline
            for deadline in candidates
            if deadline.task in awaiting
            or (deadline.graph_task in waiting_tasks and (deadline.covers_whole_task or _waits_indirectly(deadline)))
        ]
        for deadline in covering:
            self._start_timer(deadline)
        return bool(covering)

    def _find_timer(self, deadline: Deadline) -> CallEntry | None:
        """Attach the latest timer that an earlier run of the task opened for `deadline`."""
        withdrawals, entries = self._withdrawals, self._execution.call_history.entries
        while True:
            deadline.set_timer_id(withdrawals.resolve_call_id(deadline.timer_id))
            if (timer := entries.get(deadline.timer_id)) is None:
                return None
            timer.mark_requested()
            if not timer.is_withdrawn or (successor_id := withdrawals.derive_successor_id(timer.id)) not in entries:
                deadline.attach_timer(timer)
                return timer
            deadline.set_timer_id(successor_id)

    def _start_timer(self, deadline: Deadline) -> None:
        graph_task, execution = deadline.graph_task, self._execution
        if execution.is_closed or graph_task.is_finished:
            return
        if deadline.timer:
            deadline.set_timer_id(self._withdrawals.derive_successor_id(deadline.timer.id))
        seconds = round(max(deadline.expires_at - execution.loop.time(), 0), 3)
        request = CallRequest("timer", TIMEOUT_CALL_NAME, b"%r" % seconds, "", CallPolicy(expires=seconds))
        deadline.attach_timer(
            timer := execution.call_opener.open_call(deadline.timer_id, request, graph_task.node, graph_task.path)
        )
        deadline.wait_for_timer(timer)

    def _wait_when_replayed(self, deadline: Deadline) -> None:
        """Wait for the timer. If it has expired, first let the replay reach the calls that the timeout cancels."""
        timer = deadline.timer
        if deadline.is_closed or deadline.waiter or deadline.graph_task.is_finished or not timer or timer.is_withdrawn:
            return
        if not (self._execution.is_closed or self.poll_if_replay_is_behind(deadline, timer)):
            deadline.wait_for_timer(timer)

    def poll_if_replay_is_behind(self, deadline: Deadline, timer: CallEntry) -> bool:
        if is_behind := self._is_replay_behind(deadline, timer):
            self._execution.loop.call_later(_POLL_SECONDS, self._schedule_scan)
        return is_behind

    def _is_replay_behind(self, deadline: Deadline, timer: CallEntry) -> bool:
        graph_task, execution = deadline.graph_task, self._execution
        elapsed = execution.loop.time() - deadline.started_at
        if execution.is_closed or not timer.result or elapsed >= min(timer.policy.expires or 0, _MAX_REPLAY_SECONDS):
            return False
        if execution.replay_progress.is_behind(graph_task.path, timer.result):
            return True
        if not timer.is_from_earlier_run or elapsed >= _SUBGRAPH_REPLAY_SECONDS:
            return False
        has_inner_calls = any(path.startswith(f"{graph_task.path}/") for path in execution.call_history.entries_by_task)
        running = (task for task in self._tasks if graph_task.contains(task))
        return has_inner_calls and not all(task.is_waiting for task in running)


def _has_expired(timer: CallEntry | None) -> bool:
    return timer is not None and timer.result is not None and not timer.is_withdrawn


def _iterate_awaiting(future: asyncio.Future[Any]) -> Iterator[asyncio.Future[Any]]:
    """Yield the tasks that wait for `future`, directly or through other tasks."""
    pending = [asyncio.capture_call_graph(future, limit=0)]
    while pending:
        if graph := pending.pop():
            yield graph.future
            pending += graph.awaited_by


def _waits_indirectly(deadline: Deadline) -> bool:
    """Whether the function that set the timeout is waiting on an `asyncio.Queue` or an `asyncio.Event`."""
    coroutine: Any = deadline.task.get_coro() if deadline.task and deadline.covers_indirect_waits else None
    codes = []
    while code := getattr(coroutine, "cr_code", None):
        codes.append(code)
        coroutine = coroutine.cr_await
    return len(codes) > 1 and codes[-1] in _INDIRECT_WAITS and "site-packages" not in codes[-2].co_filename

"""The state of one running graph task: its position in the tree of tasks, and what it has requested and awaits."""

import asyncio
from collections.abc import Iterator
from typing import Any

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.errors import UsageError
from recibo_orchestrator.replay.call_ids import CallIdGenerator
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_orchestrator.replay.result_sequencer import ResultSequencer
from recibo_orchestrator.state.branches import get_current_branch
from recibo_orchestrator.state.call_history import CallEntry
from recibo_orchestrator.state.request_history import RequestHistory
from recibo_orchestrator.state.task_attempt import TaskAttempt, current_attempt, is_stale_attempt
from recibo_orchestrator.state.tool_calls import add_to_tool_calls
from recibo_orchestrator.state.tool_runs import add_to_tool_runs


class GraphTask:
    """A node or a `@task` while it runs. The root of the tree represents the graph itself, and has an empty path.

    The subclass `TaskContext` adds the operations that the task's code calls.
    """

    def __init__(
        self,
        execution: ReplayedExecution,
        parent: GraphTask | None,
        task_id: str,
        node: str,
        checkpoint_id: str,
        is_functional: bool,
        subgraph_path: str,
    ) -> None:
        """`subgraph_path` is the path of the subgraph invocation that the task belongs to, or empty."""
        self.execution = execution
        self.loop = execution.loop
        self.parent = parent
        self.task_id = task_id
        self.node = node
        self.checkpoint_id = checkpoint_id
        self.path: str = f"{parent.path}/{task_id}" if parent and parent.path else task_id
        self.is_functional = is_functional
        """Whether it is a `@task` of LangGraph's functional API."""
        self.call_owner_path = self.path if is_functional else subgraph_path
        """The path that owns the task's calls once the task has finished: the invocation of its subgraph or `@task`.

        A node that runs again must repeat that invocation, or else it could repeat the calls' effects. The path is
        empty for a task of the root graph.
        """
        self.attempt = TaskAttempt(current_attempt.get())
        self.branch = get_current_branch()
        self.call_ids = CallIdGenerator(execution.id, task_id, execution.call_history)
        self.sequencer = ResultSequencer(execution, task_id, self.path)
        self.request_history: RequestHistory = {}
        self.requested_calls: dict[CallEntry, None] = {}
        """The calls that this task or a descendant requested. With no `call_owner_path`, only effects are listed."""
        self.blocked_requests: list[CallRequest] = []
        """New effects that wait until the replay has requested every recorded effect."""
        self.bridged_tasks: set[asyncio.Task[Any]] = set()
        """The asyncio tasks that the task's threads wait for."""
        self.child_count = 0
        self.has_idle_timeout = False
        self.is_finished = False
        self.has_returned = False
        self._asyncio_task = asyncio.current_task()
        self._running_producer_count = 0
        """The number of functions passed to `record` that are running."""

    @property
    def has_history(self) -> bool:
        return self.path in self.execution.call_history.entries_by_task

    @property
    def is_waiting(self) -> bool:
        """Whether the task can make progress only through a new result or through a descendant."""
        if self._running_producer_count or self.sequencer.has_undelivered_outcome:
            return False
        return bool(self.child_count or self.blocked_requests or self.sequencer.blocked_waiters) or any(
            not entry.is_timeout for entry in self.sequencer.waiters
        )

    @property
    def is_cancelling(self) -> bool:
        return self._asyncio_task is not None and self._asyncio_task.cancelling() > 0

    def contains(self, other: GraphTask) -> bool:
        """Return whether `other` is this task or one of its descendants."""
        return other.path.startswith(self.path)

    def iterate_ancestors(self) -> Iterator[GraphTask]:
        """Yield this task, and then each enclosing task up to the root."""
        ancestor: GraphTask | None = self
        while ancestor:
            yield ancestor
            ancestor = ancestor.parent

    def adjust_child_count(self, change: int) -> None:
        self.child_count += change

    def set_idle_timeout(self, has_idle_timeout: bool) -> None:
        self.has_idle_timeout = has_idle_timeout

    def mark_returned(self) -> None:
        self.has_returned = True

    def mark_requested(self, entry: CallEntry) -> None:
        """Record that the current attempt has requested `entry`."""
        entry.mark_requested()
        self.sequencer.mark_requested(entry)
        add_to_tool_runs(entry)
        add_to_tool_calls(entry)
        self.execution.record_activity()
        has_side_effects, ancestor = self.execution.call_history.may_apply_effects(entry.kind, entry.name), self
        if has_side_effects:
            self.execution.call_history.mark_replayed(entry)
        while ancestor.parent and (has_side_effects or ancestor.call_owner_path):
            ancestor._add_requested_call(entry)
            ancestor = ancestor.parent

    def _add_requested_call(self, entry: CallEntry) -> None:
        self.requested_calls[entry] = None

    def cancel_waiters(self) -> None:
        self.sequencer.cancel_waiters()
        for task in self.bridged_tasks:
            task.cancel()

    async def raise_if_stale(self) -> None:
        """Return only if the calling code may still make durable calls for this task.

        Raises:
            asyncio.CancelledError: The execution is closed, or the code belongs to a superseded attempt.
            UsageError: The code runs on another event loop, or the task has finished.
        """
        if asyncio.get_running_loop() is not self.loop:
            raise UsageError(
                f"The node '{self.node}' awaits a call on an event loop of its own. "
                "Use recibo.blocking(...) in place of asyncio.run(...), or make the node an `async def`."
            )
        if self.execution.is_closed or is_stale_attempt():
            await self.execution.halt()
        if self.is_finished:
            raise UsageError(f"A durable call was made after its node, '{self.node}', had returned. Await it there.")

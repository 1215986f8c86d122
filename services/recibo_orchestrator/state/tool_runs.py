"""Numbers identical requests, so that a LangChain tool that runs again for one tool call gets the same call ids.

A call id contains the call's index among the identical requests of its graph task. A tool call stores the indexes that
it was allocated, and each later run of that tool call reuses them in order.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from recibo_orchestrator.state.branches import BranchEvent
from recibo_orchestrator.state.call_history import CallEntry
from recibo_orchestrator.state.task_attempt import TaskAttempt, current_attempt

type RequestKey = tuple[str, ...]


class IndexAllocator:
    """Numbers the identical requests of one run of a graph task."""

    def __init__(self) -> None:
        self.tool_runs: dict[tuple[str, str], list[ToolRun]] = defaultdict(list)
        """By tool name and tool call id, the latest run of each tool call that was started directly by this run."""
        self.request_counts: dict[RequestKey, int] = {}

    def allocate_index(self, key: RequestKey) -> int:
        index = self.request_counts.get(key, 0)
        self.request_counts[key] = index + 1
        return index


@dataclass(eq=False)
class ToolRun(IndexAllocator):
    """One run of a tool for one tool call. It takes the indexes that no earlier run had from `parent_allocator`."""

    owner: object
    """The `CallIdGenerator` of the graph task that started this run."""
    parent_allocator: IndexAllocator
    arguments: Any
    outer_run: ToolRun | None = field(default_factory=lambda: current_tool_run.get())
    """The run of the enclosing tool, which may belong to an enclosing graph task."""
    attempt: TaskAttempt = field(default_factory=lambda: TaskAttempt(current_attempt.get(), is_tool_run=True))
    start_event: BranchEvent = field(default_factory=BranchEvent)
    succeeded: bool = False
    indexes: dict[RequestKey, list[int]] = field(default_factory=lambda: defaultdict(list))
    entries: dict[CallEntry, None] = field(default_factory=dict)
    """The calls of all runs of this tool call, including those of its subgraphs and `@task`s."""
    withdrawn_entries: set[CallEntry] = field(default_factory=set)
    """The calls that had been withdrawn when an earlier run was cancelled, for example by a timeout."""
    reused_failures: set[str] = field(default_factory=set)
    """The names of the child flows for which this run got an earlier child's failure, which opens no call."""

    def __post_init__(self) -> None:
        super().__init__()
        self.start_event.mark_occurred()

    def allocate_index(self, key: RequestKey) -> int:
        request_number, indexes = super().allocate_index(key), self.indexes[key]
        if request_number == len(indexes):
            indexes.append(self.parent_allocator.allocate_index(key))
        return indexes[request_number]

    def replace_run(self, previous_run: ToolRun) -> None:
        """Supersede `previous_run`, and take over its indexes and calls."""
        previous_run.attempt.supersede()
        self.indexes, self.entries = previous_run.indexes, previous_run.entries
        self.withdrawn_entries = previous_run.withdrawn_entries

    def record_outcome(self, succeeded: bool) -> None:
        self.succeeded = succeeded

    def record_cancellation(self) -> None:
        self.withdrawn_entries = self.withdrawn_entries | {entry for entry in list(self.entries) if entry.is_withdrawn}

    def is_retried_by(self, arguments: Any) -> bool:
        """Return whether a new run with the same tool call id and with `arguments` is a retry of this run.

        Some providers reuse tool call ids, so a parallel run, or new `arguments` after a success, is not a retry.
        """
        return self.start_event.precedes_current_branch() and (not self.succeeded or arguments == self.arguments)


current_tool_run: ContextVar[ToolRun | None] = ContextVar("recibo.tool_run", default=None)


def get_tool_run() -> ToolRun | None:
    """Return the run of the innermost tool that encloses the current code."""
    return current_tool_run.get()


def add_to_tool_runs(entry: CallEntry) -> None:
    """Record that the enclosing tool runs requested `entry`."""
    for tool_run in _iterate_tool_runs():
        tool_run.entries[entry] = None


def add_reused_failure(flow_name: str) -> None:
    """Record that the enclosing tool runs got the failure of an earlier child of the flow `flow_name`."""
    for tool_run in _iterate_tool_runs():
        tool_run.reused_failures.add(flow_name)


def was_cancelled_with_tool(entry: CallEntry) -> bool:
    """Return whether `entry` was withdrawn with an earlier run of an enclosing tool, so a retry needs a new call."""
    return entry.is_withdrawn and any(entry in tool_run.withdrawn_entries for tool_run in _iterate_tool_runs())


def _iterate_tool_runs() -> Iterator[ToolRun]:
    tool_run = current_tool_run.get()
    while tool_run:
        yield tool_run
        tool_run = tool_run.outer_run

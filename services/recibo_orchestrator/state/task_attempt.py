"""Distinguishes a graph task's current attempt from the coroutines that an earlier attempt left running.

When one argument of a `gather` raises, the others continue. If the node then runs again in this process, they would
make their calls concurrently with the new attempt's, and each would count as a separate call.
"""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class TaskAttempt:
    """One run of a task's code. Every coroutine and subgraph that it starts inherits it."""

    parent: TaskAttempt | None
    is_superseded: bool = False
    is_tool_run: bool = False
    """Whether it covers one run of a tool inside `parent`, and not a graph task."""

    @property
    def is_stale(self) -> bool:
        """Whether this attempt, or that of an enclosing task, has been replaced by a later one."""
        return self.is_superseded or (self.parent is not None and self.parent.is_stale)

    def supersede(self) -> None:
        self.is_superseded = True


current_attempt: ContextVar[TaskAttempt | None] = ContextVar("recibo.attempt", default=None)
in_sync_graph_task: ContextVar[bool] = ContextVar("recibo.in_sync_graph_task", default=False)
"""Set in the tasks of a graph that was run with `invoke` or `stream`."""


def get_graph_task_attempt(attempt: TaskAttempt | None) -> TaskAttempt | None:
    """Return the attempt of the graph task that `attempt` belongs to."""
    while attempt and attempt.is_tool_run:
        attempt = attempt.parent
    return attempt


def is_stale_attempt() -> bool:
    attempt = current_attempt.get()
    return attempt is not None and attempt.is_stale

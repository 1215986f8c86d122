"""Distinguishes sequential code from concurrent code within a graph task.

Each asyncio task that a graph task creates is a `Branch`. An event precedes the current code if it occurred before the
current branch forked from the event's branch. The arguments of `asyncio.gather` are therefore concurrent, even if one
finishes before another starts its work, and the iterations of a loop are sequential, even if each creates a task.
"""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Iterator
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import Any

_logical_clock = itertools.count()


@dataclass(slots=True, eq=False)
class Branch:
    parent: Branch | None
    function: str = ""
    """The qualified name of its coroutine's function."""
    ordinal: int = 0
    """How many branches of `function` the parent had created before this one."""
    child_counts: dict[str, int] = field(default_factory=dict)
    created_at: int = field(default_factory=_logical_clock.__next__)
    failure_times: list[int] = field(default_factory=list)
    """When one of its child tasks raised, one of its calls failed, or one of its timeouts expired."""

    def allocate_ordinal(self, function: str) -> int:
        ordinal = self.child_counts[function] = self.child_counts.get(function, -1) + 1
        return ordinal

    def record_failure(self) -> None:
        self.failure_times.append(next(_logical_clock))

    def record_child_result(self, task: asyncio.Task[Any]) -> None:
        # A finished task has a stack only if it raised. `exception()` would suppress asyncio's log of a lost error.
        if task.get_stack(limit=1):
            self.record_failure()


_current_branch: ContextVar[Branch | None] = ContextVar("recibo.branch", default=None)


@dataclass(slots=True)
class BranchEvent:
    """An event in the branch that creates this object. It precedes nothing until `mark_occurred` is called."""

    branch: Branch | None = field(default_factory=_current_branch.get)
    created_at: int = field(default_factory=_logical_clock.__next__)
    occurred_at: float = math.inf

    def mark_occurred(self) -> None:
        self.occurred_at = next(_logical_clock)

    def precedes_current_branch(self) -> bool:
        current_fork, _ = _find_fork(_current_branch.get(), self.branch)
        return self.occurred_at < (current_fork.created_at if current_fork else math.inf)

    def is_in_other_attempt(self) -> bool:
        """Return whether a failure occurred between the forks of this event's branch and of the current branch.

        If one argument of `asyncio.gather` raises, the others continue beside the caller's next attempt. So does a
        shielded call after its timeout.
        """
        current_fork, ancestor = _find_fork(_current_branch.get(), self.branch)
        if not (ancestor and ancestor.failure_times):
            return False
        event_fork, _ = _find_fork(self.branch, _current_branch.get())
        start, end = sorted(((event_fork or self).created_at, current_fork.created_at if current_fork else math.inf))
        return any(start < failed_at < end for failed_at in ancestor.failure_times)


class EventIndex[T]:
    """Finds the items whose events may precede the current branch, without visiting the concurrent ones."""

    def __init__(self) -> None:
        self._by_ancestor: dict[Branch | None, list[tuple[float, T]]] = {}

    def add(self, event: BranchEvent, item: T) -> None:
        """Call this as soon as `event` has occurred, so that each list stays sorted by time."""
        for ancestor in (*_iterate_ancestors(event.branch), None):
            self._by_ancestor.setdefault(ancestor, []).append((event.occurred_at, item))

    def iterate_preceding(self) -> Iterator[T]:
        forked_at = math.inf
        for ancestor in (*_iterate_ancestors(_current_branch.get()), None):
            for occurred_at, item in self._by_ancestor.get(ancestor, ()):
                if occurred_at > forked_at:
                    break
                yield item
            if ancestor:
                forked_at = ancestor.created_at


def may_be_later_attempt() -> bool:
    """Return whether `is_in_other_attempt` can be true for any event."""
    return any(ancestor.failure_times for ancestor in _iterate_ancestors(_current_branch.get()))


def _find_fork(branch: Branch | None, other: Branch | None) -> tuple[Branch | None, Branch | None]:
    """Return the outermost ancestor of `branch` that `other` lacks, and their nearest common ancestor."""
    other_ancestors, fork = set(_iterate_ancestors(other)), None
    for ancestor in _iterate_ancestors(branch):
        if ancestor in other_ancestors:
            return fork, ancestor
        fork = ancestor
    return fork, None


def _iterate_ancestors(branch: Branch | None) -> Iterator[Branch]:
    while branch:
        yield branch
        branch = branch.parent


def get_current_branch() -> Branch | None:
    return _current_branch.get()


def list_branches_below(ancestor: Branch | None) -> list[Branch]:
    """Return the current branch and those between it and `ancestor`, the outermost first."""
    branches = itertools.takewhile(lambda branch: branch is not ancestor, _iterate_ancestors(_current_branch.get()))
    return list(branches)[::-1]


def fork_branch(context: Context, function: str) -> Branch | None:
    """Start a branch in `context` for a new asyncio task that runs `function`, and return the current branch."""
    parent = _current_branch.get()
    ordinal = parent.allocate_ordinal(function) if parent else 0
    # `Context.run` raises if the creator passed its own context. The new task then shares the creator's branch.
    with contextlib.suppress(RuntimeError):
        context.run(_current_branch.set, Branch(parent, function, ordinal))
    return parent

"""Records the effects and child flows that an attempt of a graph task has requested, and their causal order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from recibo._internal.runtime_protocol import CallRequest
from recibo_orchestrator.state.branches import BranchEvent, EventIndex, may_be_later_attempt
from recibo_orchestrator.state.call_history import INPUT_PREVIEW_BYTES, SIDE_EFFECT_KINDS, CallEntry

type RequestHistory = dict[tuple[str, str, str | bytes], IdenticalRequests]
"""The effects and children of one run of a graph task and of the tasks inside it, by kind, name and input."""


class RequestingTask(Protocol):
    """The part of a `GraphTask` that locates its history and those of its ancestors."""

    @property
    def parent(self) -> RequestingTask | None: ...

    @property
    def call_owner_path(self) -> str: ...

    @property
    def request_history(self) -> RequestHistory: ...


@dataclass(slots=True)
class _EarlierRequest:
    invocation: str | None
    """The path of the subgraph or `@task` that made the request, or None if the history's own task made it."""
    completion: BranchEvent


@dataclass(slots=True)
class IdenticalRequests:
    by_entry: dict[CallEntry, _EarlierRequest] = field(default_factory=dict)
    completed: EventIndex[CallEntry] = field(default_factory=EventIndex)


def _iterate_histories(task: RequestingTask, invocation: str | None) -> Iterator[tuple[RequestHistory, str | None]]:
    """Yield the history of `task` and of each enclosing task, with the invocation that leads from it to `task`."""
    while task.parent:
        yield task.request_history, invocation
        if not task.call_owner_path:
            return
        task, invocation = task.parent, task.call_owner_path


def add_to_history(task: RequestingTask, entry: CallEntry, invocation: str | None = None) -> Callable[[], None]:
    """Record that `task` requested `entry`. The caller calls the returned function when the request's `await` ends."""
    if entry.kind not in SIDE_EFFECT_KINDS:
        return lambda: None
    # Format 1 stored no identity, so its calls are matched by the prefix of their input.
    key = (entry.kind, entry.name, entry.identity or entry.input_preview[:INPUT_PREVIEW_BYTES])
    completion, groups = BranchEvent(), []
    for history, path in _iterate_histories(task, invocation):
        groups.append(group := history.setdefault(key, IdenticalRequests()))
        group.by_entry[entry] = _EarlierRequest(path, completion)

    def mark_completed() -> None:
        completion.mark_occurred()
        for group in groups:
            group.completed.add(completion, entry)

    return mark_completed


def iterate_identical_requests(
    task: RequestingTask, request: CallRequest
) -> Iterator[tuple[IdenticalRequests, str | None]]:
    for history, invocation in _iterate_histories(task, None):
        for input_key in (request.identity, request.input[:INPUT_PREVIEW_BYTES]):
            if group := history.get((request.kind, request.name, input_key)):
                yield group, invocation


def list_preceding_entries(task: RequestingTask, request: CallRequest) -> list[CallEntry]:
    """Return the identical calls that precede `request` or belong to another attempt, the latest first."""
    preceding = {}
    for group, invocation in iterate_identical_requests(task, request):
        for entry in group.by_entry if may_be_later_attempt() else group.completed.iterate_preceding():
            earlier = group.by_entry[entry]
            if (invocation is None or invocation != earlier.invocation) and (
                earlier.completion.precedes_current_branch() or earlier.completion.is_in_other_attempt()
            ):
                preceding[entry] = earlier.completion.occurred_at
    return sorted(preceding, key=preceding.__getitem__, reverse=True)

"""Finds deadlocks between executions that wait for each other's business keys. It does no I/O."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from recibo_contracts.calls.models import KeyCycle
from recibo_contracts.http import Action, Attention
from recibo_contracts.ids import get_execution_id

_MAX_DESCRIBED_WAITS = 10


class KeyWait(NamedTuple):
    """A call that cannot settle until the execution of the call `owner` has ended."""

    call: str
    owner: str
    blocked_executions: Sequence[str]
    """The id of the call's execution, and of each ancestor execution that waits for it."""


def find_cycles(waits: Sequence[KeyWait]) -> dict[str, KeyCycle]:
    """Return, for each call that is part of a cycle, the shortest cycle that starts with that call."""
    waits_by_execution: dict[str, list[KeyWait]] = defaultdict(list)
    for wait in sorted(waits):  # Every ledger replica must choose the same cycle.
        for execution_id in wait.blocked_executions:
            waits_by_execution[execution_id].append(wait)
    owner_execution_ids = {get_execution_id(wait.owner) for wait in waits}
    candidates = (wait for wait in waits if owner_execution_ids.intersection(wait.blocked_executions))
    return {wait.call: cycle for wait in candidates if (cycle := _find_cycle(wait, waits_by_execution))}


def _find_cycle(start: KeyWait, waits_by_execution: Mapping[str, Sequence[KeyWait]]) -> KeyCycle | None:
    paths: deque[KeyCycle] = deque([((start.call, start.owner),)])
    visited_executions: set[str] = set()
    while paths:
        path = paths.popleft()
        execution_id = get_execution_id(path[-1][1])
        if execution_id in start.blocked_executions:
            return path
        if execution_id not in visited_executions:
            visited_executions.add(execution_id)
            paths.extend((*path, (wait.call, wait.owner)) for wait in waits_by_execution.get(execution_id, ()))
    return None


def describe_cycle(cycle: KeyCycle) -> Attention:
    """Return the `Attention` that reports the deadlock for the execution of the first call in `cycle`."""
    waits = [f"call {call} waits for the key that call {owner} holds" for call, owner in cycle[:_MAX_DESCRIBED_WAITS]]
    if omitted_count := len(cycle) - len(waits):
        waits.append(f"and {omitted_count} more")
    return Attention.from_actions(
        reason="key_cycle",
        message=f"Executions are deadlocked on business keys: {'; '.join(waits)}. Each of those effects can still be "
        "undone, so its result is not shared until its execution completes. To prevent this, take keys in one order.",
        actions=[
            Action(
                description="To break the cycle",
                command=f"recibo cancel {get_execution_id(cycle[0][0])}",
                consequence="Its effects are then undone, and a call that waits for an undone key fails with "
                "key_conflict, which says how to release that key.",
            )
        ],
        calls=tuple(call for call, _ in cycle),
    )

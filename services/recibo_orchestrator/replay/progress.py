"""Tracks the recorded calls that a replay has not requested again yet.

A result can make a node cancel its other awaits. If a replay delivered that result before the node had reached those
awaits, their calls would stay open, or be mistaken for later calls with the same input.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from recibo_contracts.messages import CallResult
from recibo_orchestrator.state.call_history import CallEntry, CallHistory


class ReplayProgress:
    def __init__(self, call_history: CallHistory) -> None:
        self._call_history = call_history
        self._entries_by_path: dict[str, deque[CallEntry]] = defaultdict(deque)
        """Each call is listed under the path of its task, and of every enclosing task."""

    def index_entries(self, entries: Iterable[CallEntry]) -> None:
        for entry in sorted(entries, key=lambda entry: entry.opened_at):
            if entry.owner_path and not entry.is_timeout and self._is_pending(entry):
                for path in itertools.accumulate(entry.owner_path.split("/"), "{}/{}".format):
                    self._entries_by_path[path].append(entry)

    def iterate_pending(self, path: str, before: CallResult | None = None) -> Iterator[CallEntry]:
        """Yield the pending calls of the task `path` and its descendants, opened before `before` settled."""
        entries = self._entries_by_path.get(path)
        while entries and not self._is_pending(entries[0]):
            entries.popleft()
        for entry in entries or ():
            if before and entry.opened_at >= before.settled_at:
                return
            if entry.owner_path.startswith(path) and self._is_pending(entry):
                yield entry

    def is_behind(self, path: str, result: CallResult | None) -> bool:
        """Return whether the task `path` had made a call before `result` settled that it has not made again."""
        return result is not None and any(self.iterate_pending(path, result))

    def _is_pending(self, entry: CallEntry) -> bool:
        return not entry.is_requested and (
            entry.result is None or entry.is_withdrawn or entry.id in self._call_history.unreplayed_effects
        )

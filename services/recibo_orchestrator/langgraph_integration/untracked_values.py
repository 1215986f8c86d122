"""Keeps the values of `UntrackedValue` channels for the duration of an execution, without storing a secret.

Such a channel is where a graph puts connections and credentials, so a value is stored only if it cannot be one.
Any other value stays in memory, which keeps the execution from parking. If that memory is lost, the loss is reported.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from recibo_contracts.ids import compute_call_id
from recibo_orchestrator.replay.protocols import CallRecorder
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_platform.observability.logging import log

DIAGNOSTIC_NAME = "(untracked)"
MAX_STORED_INTEGER = 99
"""A larger integer could be a PIN or a card's security code."""
_RUN_COUNTERS = ("run_model_call_count", "run_tool_call_count")
"""The channels of LangChain's `ModelCallLimitMiddleware` and `ToolCallLimitMiddleware`."""


class UntrackedItem(NamedTuple):
    channel: str
    send_index: int | None
    """The `Send` whose argument has the value under the key `channel`, or None for the channel's own value."""
    value: Any


class UntrackedValues:
    def __init__(self, execution: ExecutionControl, calls: CallRecorder, flow_name: str) -> None:
        self.channel_names: set[str] = set()
        """The untracked channels of all the graphs that have started in this run."""
        self._execution = execution
        self._calls = calls
        self._flow_name = flow_name
        self._unstored_items: dict[str, dict[str, list[UntrackedItem]]] = {}
        """By namespace, the items of its latest checkpoint and of that checkpoint's finished tasks, by their id."""

    @property
    def has_unstored_value(self) -> bool:
        return any(self._unstored_items.values())

    def add_channels(self, names: Iterable[str]) -> None:
        self.channel_names.update(names)

    def begin_step(self, namespace: str) -> None:
        """Drop the items that a new checkpoint in `namespace` supersedes."""
        if namespace:
            self._unstored_items.pop(namespace, None)
        else:
            self._unstored_items.clear()

    def dump_items(self, namespace: str, owner_id: str, items: Iterable[UntrackedItem]) -> list[list[Any]]:
        """Return the JSON to store for the checkpoint or task `owner_id`. An unstored item has no third element."""
        rows, unstored = [], []
        for item in items:
            if _is_storable(item):
                rows.append([*item[:2], dict(item.value) if type(item.value) is dict else item.value])
            else:
                rows.append([*item[:2]])
                unstored.append(item)
        if unstored:
            self._unstored_items.setdefault(namespace, {})[owner_id] = unstored
        return rows

    def load_items(self, namespace: str, owner_id: str, rows: list[list[Any]], node: str) -> list[UntrackedItem]:
        """Return the items that `dump_items` was given, and report those that were only in another run's memory."""
        unstored = self._unstored_items.get(namespace, {}).get(owner_id, [])
        if not unstored and (lost_channels := sorted({row[0] for row in rows if len(row) == 2})):
            # The caller may be the thread of a graph that was run with `invoke`.
            self._execution.loop.call_soon_threadsafe(self._report_loss, namespace, owner_id, node, lost_channels)
        return [*(UntrackedItem(*row) for row in rows if len(row) == 3), *unstored]

    def _report_loss(self, namespace: str, owner_id: str, node: str, channels: list[str]) -> None:
        execution = self._execution
        log.warning("untracked values lost", execution_id=execution.id, flow=self._flow_name, channels=channels)
        message = (
            "The execution left its orchestrator's memory, so these UntrackedValue channels are empty. "
            "Create such a value again where it is missing, or keep it in an ordinary channel if it is no secret."
        )
        diagnostic_id = compute_call_id(execution.id, "record", DIAGNOSTIC_NAME, namespace, owner_id)
        self._calls.record_diagnostic(diagnostic_id, DIAGNOSTIC_NAME, node, {"lost": channels, "message": message})


def _is_storable(item: UntrackedItem) -> bool:
    value = item.value
    if item.channel in _RUN_COUNTERS:
        counts = value if type(value) is dict else {"": value}
        return all(type(name) is str and name.isprintable() and type(count) is int for name, count in counts.items())
    return value is None or type(value) is bool or (type(value) is int and abs(value) <= MAX_STORED_INTEGER)

"""Limits which executions a process acquires. A flow whose calls wait for admission is acquired at that rate."""

from collections import Counter
from collections.abc import Collection, Iterable

from recibo_contracts import limits
from recibo_orchestrator.execution.runner import ExecutionRunner
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_platform.database.batch_parameters import encode_rows

MAX_BATCH_SIZE = 64
MAX_AWAITING_ADMISSION = 128
"""With this many of a flow's executions awaiting admission, more would only use memory and delay urgent ones."""
MIN_BATCH_SIZE = 4
"""This many are acquired between two updates in any case, because they may need another capability."""
_BELOW_ALL_PRIORITIES = -limits.MAX_PRIORITY - 1


class AcquisitionLimiter:
    def __init__(self, flows: Collection[LoadedFlow]) -> None:
        self._flows = flows
        self._backlogged_priorities: dict[str, int] = {}
        """By flow, the highest priority at which more than half of `MAX_AWAITING_ADMISSION` executions wait."""
        self._allowance = 0

    def is_limited(self, flow: str) -> bool:
        return flow in self._backlogged_priorities

    def update_limits(self, runners: Iterable[ExecutionRunner]) -> bool:
        """Recompute the limits. Return whether a flow was limited until now, so that more may be acquired."""
        counts = Counter(
            (runner.priority, runner.flow.name) for runner in runners if runner.commit_buffer.is_awaiting_admission
        )
        was_limited = bool(self._backlogged_priorities)
        backlogged = sorted(key for key, count in counts.items() if count > MAX_AWAITING_ADMISSION / 2)
        self._backlogged_priorities = {flow: priority for priority, flow in backlogged}
        self._allowance = max(MIN_BATCH_SIZE, MAX_AWAITING_ADMISSION - max(counts.values(), default=0))
        return was_limited

    def get_acquisition_parameters(self) -> tuple[str, int]:
        """Return the `graphs` and `limit` parameters of `acquire_executions`."""
        has_allowance = self._backlogged_priorities and self._allowance > 0
        priority_floors = {} if has_allowance else self._backlogged_priorities
        graphs = [
            {"flow": flow.name, "started_on": started_on, "hosted": flow.fingerprint}
            | {"above": _BELOW_ALL_PRIORITIES if started_on else priority_floors.get(flow.name, _BELOW_ALL_PRIORITIES)}
            for flow in self._flows
            for started_on in (flow.fingerprint, *([""] if flow.is_current else []))
        ]
        return encode_rows(graphs), min(self._allowance, MAX_BATCH_SIZE) if has_allowance else MAX_BATCH_SIZE

    def record_acquired(self, count: int) -> None:
        self._allowance -= count

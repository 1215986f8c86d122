"""Buffers progress reports until the ledger has stored them."""

import itertools
from collections import deque
from collections.abc import Callable

from recibo_contracts import messages

MAX_BUFFERED_MESSAGES = 20_000
"""The limit over all attempts of a worker. It bounds memory use while the ledger is slow or unavailable."""


class ProgressBuffer:
    """Keeps one queue for each attempt, so that a handler with many reports does not delay other attempts.

    When the buffer is full, the oldest report of the longest queue is dropped, but never an attempt's latest report.
    The ledger detects the gap in the sequence numbers and records its size.
    """

    def __init__(self, capacity: int = MAX_BUFFERED_MESSAGES) -> None:
        self._capacity = capacity
        self._queues: dict[str, deque[messages.ProgressReport]] = {}
        self._report_count = 0

    def __len__(self) -> int:
        return self._report_count

    def has_messages(self, token: str) -> bool:
        return token in self._queues

    def add_message(self, report: messages.ProgressReport) -> None:
        self._queues.setdefault(report.token, deque()).append(report)
        self._report_count += 1
        if self._report_count > self._capacity and len(queue := max(self._queues.values(), key=len)) > 1:
            dropped = queue.popleft()
            self._report_count -= 1
            if dropped.remote_task and not queue[0].remote_task:  # A later attempt needs the remote task's id.
                queue[0] = queue[0].model_copy(update={"remote_task": dropped.remote_task})

    def prepend_messages(self, reports: list[messages.ProgressReport]) -> None:
        """Put `reports`, which were taken but not stored, before the later reports of their attempts."""
        later_queues = [self._queues.pop(token, deque()) for token in {report.token for report in reports}]
        self._report_count -= sum(map(len, later_queues))
        for report in itertools.chain(reports, *later_queues):
            self.add_message(report)

    def take_messages(
        self, max_count: int, max_bytes: int, get_size: Callable[[messages.ProgressReport], int]
    ) -> list[messages.ProgressReport]:
        """Remove and return reports, round-robin over the attempts and in order within each attempt."""
        reports: list[messages.ProgressReport] = []
        while self._queues and len(reports) < max_count and max_bytes > 0:
            token = next(iter(self._queues))
            queue = self._queues.pop(token)
            reports.append(queue.popleft())
            max_bytes -= get_size(reports[-1])
            if queue:
                self._queues[token] = queue
        self._report_count -= len(reports)
        return reports

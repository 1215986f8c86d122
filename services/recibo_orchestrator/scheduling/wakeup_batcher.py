"""Delivers results to the executions of a busy orchestrator in batches.

If all executions resumed together, they would reach their next calls together, and then all wait for PostgreSQL and
the workers while this process was idle.
"""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Mapping

from recibo_contracts import messages
from recibo_contracts.ids import get_execution_id
from recibo_orchestrator.dispatch.acknowledgements import AcknowledgementSender, WorkerAddress
from recibo_orchestrator.execution.runner import ExecutionRunner
from recibo_platform.runtime.periodic_task import spawn_task

BATCH_COUNT = 2
MIN_BATCH_SIZE = 16
"""A smaller batch does not justify a separate commit."""
LOOP_ITERATIONS_PER_BATCH = 20
"""The event loop iterations in which a batch of executions gets from its results to its next commit."""


class WakeupBatcher:
    def __init__(self, runners: Mapping[str, ExecutionRunner], acknowledgements: AcknowledgementSender) -> None:
        self._runners = runners
        self._acknowledgements = acknowledgements
        self._queue: deque[tuple[int, Callable[[], None]]] = deque()
        """The priority of an execution, and the function that delivers its result."""
        self._is_delivering = False

    def handle_notification(self, notification: messages.Notification) -> None:
        """Deliver the results that the ledger has recorded."""
        for result_notification in notification.result_notifications:
            self._enqueue_delivery(
                result_notification.execution, functools.partial(self._deliver_recorded_results, result_notification)
            )
        self._start_delivery()

    def handle_direct_results(self, worker: WorkerAddress, reports: tuple[messages.AttemptReport, ...]) -> None:
        """Deliver the results that `worker` has sent for direct grants."""
        for report in reports:
            self._enqueue_delivery(
                get_execution_id(report.call), functools.partial(self._deliver_direct_result, worker, report)
            )
        self._start_delivery()

    def _deliver_recorded_results(self, notification: messages.ResultNotification) -> None:
        if runner := self._runners.get(notification.execution):
            runner.result_reader.handle_notification(notification)

    def _deliver_direct_result(self, worker: WorkerAddress, report: messages.AttemptReport) -> None:
        runner = self._runners.get(get_execution_id(report.call))
        if not (runner and runner.accept_direct_result(worker[0], report)):
            self._acknowledgements.decline_result(worker, report.token)

    def _enqueue_delivery(self, execution_id: str, deliver: Callable[[], None]) -> None:
        runner = self._runners.get(execution_id)
        if runner is None or (self._queue and runner.priority > self._queue[0][0]):
            deliver()
        else:
            self._queue.append((runner.priority, deliver))

    def _start_delivery(self) -> None:
        if len(self._runners) <= MIN_BATCH_SIZE:
            self._deliver_batch(len(self._queue))
        elif self._queue and not self._is_delivering:
            self._is_delivering = True
            spawn_task(self._deliver_batches())

    def _deliver_batch(self, limit: int) -> None:
        for _ in range(min(limit, len(self._queue))):
            self._queue.popleft()[1]()

    async def _deliver_batches(self) -> None:
        try:
            while self._queue:
                self._deliver_batch(max(MIN_BATCH_SIZE, len(self._runners) // BATCH_COUNT + 1))
                for _ in range(LOOP_ITERATIONS_PER_BATCH):
                    await asyncio.sleep(0)
        finally:
            self._is_delivering = False

"""Finds the handlers that run past their deadlines, and decides when only a restart can free their resources."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import NoReturn
from weakref import WeakSet

from recibo_contracts.calls.state_machine import REPORT_GRACE_SECONDS
from recibo_contracts.calls.worker_reports import WorkerHealth
from recibo_platform.observability.logging import log
from recibo_platform.runtime.stall_monitor import StallMonitor
from recibo_worker.attempt_runner import AttemptRunner
from recibo_worker.handler_loader import LoadedHandler
from recibo_worker.worker import Worker

_CHECK_INTERVAL_SECONDS = 0.5


class Watchdog:
    """A handler is *overdue* if it still runs when the ledger times it out, and *hung* after the grace period too."""

    def __init__(self, loaded_handler: LoadedHandler, worker: Worker, stall_monitor: StallMonitor) -> None:
        self.needs_restart = False
        """Whether hung handlers have occupied at least half of the slots, or the memory that a waiting call needs."""
        self._loaded_handler = loaded_handler
        self._worker = worker
        self._stall_monitor = stall_monitor
        self._logged_attempts: WeakSet[AttemptRunner] = WeakSet()

    @property
    def is_loop_stalled(self) -> bool:
        return self._stall_monitor.is_stalled

    def get_health(self) -> WorkerHealth:
        """Any thread may call this."""
        return WorkerHealth(
            overdue_count=len(self._worker.list_overdue_attempts(REPORT_GRACE_SECONDS)),
            is_stalled=self.is_loop_stalled,
        )

    async def wait_until_restart_needed(self) -> None:
        """Log each overdue handler once, and return when `needs_restart` is true."""
        concurrency, was_blocked = self._loaded_handler.concurrency, False
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            for attempt in self._worker.list_overdue_attempts(REPORT_GRACE_SECONDS):
                if attempt not in self._logged_attempts:
                    self._logged_attempts.add(attempt)
                    log.warning("a handler runs past its deadline, and keeps its slot", **attempt.build_log_fields())
            hung_attempts = self._worker.list_overdue_attempts(self._worker.grace_seconds)
            hung_count = len(hung_attempts)
            is_blocked = hung_count * 2 >= concurrency or self._worker.is_input_blocked_by(hung_attempts)
            # The first check after a stall also finds handlers whose timeouts are about to cancel them.
            if is_blocked and was_blocked:
                self.needs_restart = True
                log.error("handlers are hung, so the worker drains and restarts", hung=hung_count, slots=concurrency)
                return
            was_blocked = is_blocked

    async def restart_if_loop_hangs(self, restart_process: Callable[[], NoReturn]) -> NoReturn:
        """Restart once the loop has been stalled for longer than any attempt may run. This runs on another thread."""
        worker = self._worker
        max_lag_seconds = self._loaded_handler.contract.policy.timeout + worker.grace_seconds
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            lag_seconds = self._stall_monitor.lag_seconds
            if lag_seconds > max_lag_seconds and time.monotonic() > worker.get_last_deadline() + worker.grace_seconds:
                log.error("the event loop is hung, so the worker restarts", seconds=round(lag_seconds))
                # A hung loop can't handle SIGTERM, so only the kubelet knows whether this pod is terminating.
                if "KUBERNETES_SERVICE_HOST" in os.environ:
                    os._exit(1)
                restart_process()

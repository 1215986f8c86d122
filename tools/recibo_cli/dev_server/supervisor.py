"""Supervises one process, and restarts it with exponential backoff."""

import threading
import time
from collections.abc import Callable

from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.runtime.state_files import DevMeshStatus
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.errors import describe_error

STABLE_UPTIME_SECONDS = 3.0
MAX_RESTART_DELAY_SECONDS = 10.0
POLL_INTERVAL_SECONDS = 0.05


class MeshListener:
    """Receives mesh events from several threads. Methods must not block. The default methods do nothing."""

    def on_output(self, process: ManagedProcess, line: str) -> None:
        pass

    def on_ready(self, status: DevMeshStatus) -> None:
        pass

    def on_notice(self, message: str) -> None:
        pass

    def on_error(self, message: str) -> None:
        pass


def compute_restart_delay(crash_count: int) -> float:
    """Return the delay in seconds after `crash_count` consecutive crashes. The first restart is immediate."""
    if crash_count <= 1:
        return 0
    return compute_backoff_delay(crash_count - 2, initial_seconds=0.25, max_seconds=MAX_RESTART_DELAY_SECONDS)


class ProcessSupervisor(threading.Thread):
    """Starts a process and restarts it after each exit, until `stop` is called.

    `on_state_change` is called whenever `is_ready` or `start_error` may have changed.
    """

    def __init__(self, process: ManagedProcess, listener: MeshListener, on_state_change: Callable[[], None]) -> None:
        super().__init__(name=f"supervisor of {process.label}", daemon=True)
        self.process = process
        self.start_error: str | None = None
        """The error message of the latest start, if it failed."""
        self._is_started = False
        self._should_kill = False
        self._listener = listener
        self._on_state_change = on_state_change
        self._stop_event = threading.Event()

    @property
    def is_ready(self) -> bool:
        return self._is_started and not self._stop_event.is_set() and self.process.pid is not None

    def stop(self, *, kill: bool = False) -> None:
        """Request a stop without blocking, so that several processes can stop concurrently. `join` waits for it."""
        self._should_kill |= kill
        self._stop_event.set()

    def run(self) -> None:
        crash_count = 0
        while not self._stop_event.wait(compute_restart_delay(crash_count)):
            try:
                self.process.start(self._stop_event.is_set)
            except Exception as error:
                self._set_state(started=False, error=describe_error(error))
            else:
                if self._stop_event.is_set():
                    self._stop_process()
                elif self._monitor_process() > STABLE_UPTIME_SECONDS:
                    crash_count = 0
            crash_count += 1

    def _monitor_process(self) -> float:
        """Forward the process's output until it exits or must stop, and return its uptime in seconds."""
        started_at = time.monotonic()
        self._set_state(started=True)
        restart_reason = None
        while not restart_reason and not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            restart_reason = self.process.get_restart_reason() if self.process.pid else self.process.describe_exit()
            self._forward_output()
        self._set_state(started=False)
        if restart_reason and not self._stop_event.is_set():
            self._listener.on_notice(f"{self.process.label} {restart_reason}; restarting it")
        self._stop_process()
        self._forward_output()
        return time.monotonic() - started_at

    def _stop_process(self) -> None:
        if self._should_kill:
            self.process.kill()
        self.process.stop_child()

    def _forward_output(self) -> None:
        for line in self.process.log.read_new_lines():
            self._listener.on_output(self.process, line)

    def _set_state(self, *, started: bool, error: str | None = None) -> None:
        self._is_started, self.start_error = started, error
        self._on_state_change()

"""The orchestrator's handle on one child process, which runs the executions that it is sent, one at a time."""

import contextlib
import enum
import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil

from recibo_platform.config.settings import Settings
from recibo_platform.database.queries.orchestrator import AcquiredExecutionRow

type ChildMain = Callable[[Settings, Connection[Any, Any]], None]
"""Sends the fingerprints of its flows when it is ready, and then answers each row with `ControlMessage`s."""

_START_TIMEOUT_SECONDS = 120


class ControlMessage(enum.Enum):
    BLOCKED = enum.auto()
    """The child's execution waits for a call, and can't be parked without losing work."""
    RUNNING = enum.auto()
    FINISHED = enum.auto()
    PARK = enum.auto()
    """The orchestrator tells the child to park a blocked execution regardless. The child answers with its state."""


class ChildProcess:
    """`start`, `run_execution` and `close` block, so call them in a thread."""

    def __init__(self, child_main: ChildMain, settings: Settings) -> None:
        # The fork server starts with the first child. It imports Recibo and LangGraph once, and children share those
        # pages. Each child imports the workspace itself, because user code may start threads, which a fork loses.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([child_main.__module__])
        self._connection, self._child_connection = context.Pipe()
        self._process = context.Process(target=child_main, args=(settings, self._child_connection))
        self.is_preempted = False
        """Whether the orchestrator killed the process for a reason that its execution is not responsible for."""
        self.is_out_of_memory = False
        """Whether the memory guard killed the process."""
        self.is_blocked = False
        """Whether the child's latest message was `ControlMessage.BLOCKED`."""
        self._is_park_unanswered = False

    def start(self) -> frozenset[str]:
        """Return the fingerprints of the flows that the process has loaded, or none if it failed to start."""
        with self._child_connection:
            self._process.start()
        return self._receive_message(_START_TIMEOUT_SECONDS) or frozenset()

    def run_execution(self, row: AcquiredExecutionRow) -> bool:
        """Wait until the execution has left the process's memory. Return False if the process died first."""
        with contextlib.suppress(OSError):
            self._connection.send(row)
        while (message := self._receive_message(None)) in (ControlMessage.BLOCKED, ControlMessage.RUNNING):
            self.is_blocked, self._is_park_unanswered = message is ControlMessage.BLOCKED, False
        self.is_blocked = self._is_park_unanswered = False
        return message is not None

    def request_park(self) -> None:
        """Send `ControlMessage.PARK`, unless the previous one is unanswered.

        A stalled child reads nothing, and a send to a full pipe would block the event loop of the orchestrator.
        """
        if not self._is_park_unanswered:
            self._is_park_unanswered = True
            with contextlib.suppress(OSError):
                self._connection.send(ControlMessage.PARK)

    def _receive_message(self, timeout_seconds: float | None) -> Any:
        # A subprocess of a node may keep the pipe open, so only the sentinel reliably reports the exit.
        with contextlib.suppress(EOFError, OSError):
            if self._connection in wait([self._connection, self._process.sentinel], timeout_seconds):
                return self._connection.recv()
        return None

    def get_resident_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss if self._process.pid else 0
        return 0

    def measure_private_bytes(self) -> int:
        """Return the resident memory without the pages that the process shares with the fork server."""
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_full_info().uss if self._process.pid else 0
        return 0

    def request_drain(self) -> None:
        if self._process.pid:
            self._process.terminate()

    def kill(self, *, is_preempted: bool) -> None:
        self.is_preempted |= is_preempted
        if self._process.pid:
            self._process.kill()

    def close(self) -> str:
        """End the process, and return how it exited, such as `SIGSEGV` or `exit code 1`."""
        if self._process.pid:
            with contextlib.suppress(OSError):
                self._connection.send(None)
            self._process.join(2)  # The process exports its remaining spans.
            self._process.kill()
            self._process.join()
        self._connection.close()
        exit_code = self._process.exitcode or 0
        return signal.Signals(-exit_code).name if -exit_code in signal.Signals else f"exit code {exit_code}"

"""The base class of local servers and services, each with a state directory, ports and a log file."""

import json
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import psutil

from recibo_cli.dev_server.runtime.child_process import ChildProcess, ProcessFactory, SystemAccount
from recibo_cli.dev_server.runtime.log_file import LogFile
from recibo_cli.dev_server.runtime.ports import PortAllocator
from recibo_cli.dev_server.runtime.state_files import write_private_file
from recibo_contracts.errors import SetupError

START_TIMEOUT_SECONDS = 120.0
PROCESS_FILE = "process.json"


class ManagedProcess(ABC):
    """A process that retains its data and ports when it is stopped or killed and then restarted."""

    role: str
    stop_signal: ClassVar[signal.Signals] = signal.SIGTERM
    stop_timeout_seconds: float = 10
    process_factory: ProcessFactory = subprocess.Popen

    def __init__(self, directory: Path, *, log: Path | None = None) -> None:
        self.directory = directory.resolve()
        self.log = LogFile(log or self.directory / "output.log")
        self.ports = PortAllocator(self.directory / "ports.json")
        self._child: ChildProcess | None = None

    @property
    def name(self) -> str:
        return self.role

    @property
    def label(self) -> str:
        """An identifier that is unique in a mesh. `name` is not, because a worker may have the name of a service."""
        return self.name

    @property
    def pid(self) -> int | None:
        child = self._child
        return child.pid if child and child.exit_code is None else None

    @abstractmethod
    def launch_process(self) -> None:
        """Prepare the state directory and call `spawn_child`."""

    @abstractmethod
    def is_ready(self) -> bool: ...

    def get_restart_reason(self) -> str | None:
        """Return the reason why the running process must restart, or None."""
        return None

    def start(self, cancelled: Callable[[], bool] = lambda: False) -> None:
        """Start the process, and wait until it is ready or `cancelled` returns True. Raise `SetupError` on failure."""
        if self.pid is None:
            self.stop_child()
            try:
                self.launch_process()
            except OSError as error:
                raise SetupError(f"Could not start {self.label}: {error}") from None
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        try:
            while not (self.is_ready() and self.pid) and not cancelled():
                if self.pid is None or time.monotonic() > deadline:
                    raise SetupError(self.format_start_error(self.log.read_new_lines()))
                time.sleep(0.03)
        except BaseException:
            self.stop_child()
            raise

    def stop(self) -> None:
        self.stop_child()
        self.ports.release()

    def stop_child(self) -> None:
        """Stop gracefully, but keep the ports for the next start."""
        if self._child:
            self._child.stop(self.stop_timeout_seconds)
            self._child = None
            (self.directory / PROCESS_FILE).unlink(missing_ok=True)

    def kill(self) -> None:
        """Send SIGKILL to simulate a crash. This method is thread-safe."""
        if child := self._child:
            child.kill()

    def spawn_child(
        self, command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str], account: SystemAccount | None = None
    ) -> None:
        with self.log.open() as log:
            self._child = ChildProcess(
                command,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env=env,
                account=account,
                stop_signal=self.stop_signal,
                process_factory=self.process_factory,
            )
        with suppress(psutil.Error):
            created_at = psutil.Process(self._child.pid).create_time()
            write_private_file(
                self.directory / PROCESS_FILE, json.dumps([self._child.pid, created_at, self.stop_signal])
            )

    def describe_exit(self) -> str:
        exit_code = self._child.exit_code if self._child else None
        if exit_code is None:
            return f"was not ready after {START_TIMEOUT_SECONDS:.0f} s"
        return f"exited with code {exit_code}" if exit_code >= 0 else f"was terminated by signal {-exit_code}"

    def format_start_error(self, output: list[str]) -> str:
        """Return the error message for a failed start, with the last lines of `output`."""
        output_tail = "".join(f"\n  {line}" for line in output[-15:])
        return f"Could not start {self.label}: it {self.describe_exit()}. Its log is {self.log.path}{output_tail}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


def terminate_orphans(process_files: Iterable[Path]) -> None:
    """Terminate a killed supervisor's processes that their watchdogs have not yet, to release ports and data files."""
    orphans = []
    for process_file in process_files:
        with suppress(psutil.Error, ValueError):
            pid, created_at, stop_signal = json.loads(process_file.read_text())
            process = psutil.Process(pid)
            if process.create_time() == created_at:
                process.send_signal(stop_signal)
                orphans.append(process)
        process_file.unlink()
    kill_processes(wait_for_processes(orphans, 5))


def kill_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    wait_for_processes(processes, 5)


def wait_for_processes(processes: list[psutil.Process], timeout: float) -> list[psutil.Process]:
    """Wait up to `timeout` seconds for `processes` to exit, and return those that are still alive.

    Unlike `psutil.wait_procs`, this treats a zombie as exited, because PID 1 in a container may never reap it.
    """
    deadline = time.monotonic() + timeout
    while (processes := [process for process in processes if is_alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

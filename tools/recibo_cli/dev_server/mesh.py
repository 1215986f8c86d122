"""Runs all of a workspace's servers and services on the local machine. `recibo dev` uses this context manager."""

import fcntl
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

from recibo._internal.dev_server_state import LOCK_FILE, STATE_DIRECTORY, STATUS_FILE
from recibo_cli.dev_server.process_specs import ProcessSpecs
from recibo_cli.dev_server.runtime.managed_process import PROCESS_FILE, ManagedProcess, terminate_orphans
from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE, DevMeshStatus, read_status, write_status
from recibo_cli.dev_server.services import probe_readiness
from recibo_cli.dev_server.supervisor import MeshListener, ProcessSupervisor
from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.config.settings import load_settings

# Lower stages stop first, and the default is 0. Workers report to the ledger during shutdown, and every service depends
# on the infrastructure servers.
STOP_ORDER = {"ledger": 1, "gateway": 1, "postgres": 2, "nats": 2, "redis": 2, "jaeger": 2}


class DevMesh:
    """A local mesh. Entering the context starts every process and waits until all are ready.

    If a process fails to start, the others are stopped and `SetupError` is raised.

    Args:
        workspace_directory: The directory that contains `recibo.yaml`.
        env: Variables that the services receive in addition to this process's environment.
        tracing: Whether to run Jaeger.
        listener: Receives process output and lifecycle events.
    """

    def __init__(
        self,
        workspace_directory: Path,
        *,
        env: Mapping[str, str] | None = None,
        tracing: bool = True,
        listener: MeshListener | None = None,
    ) -> None:
        self.workspace_directory = workspace_directory.resolve()
        self.state_directory = self.workspace_directory / STATE_DIRECTORY
        self._specs = ProcessSpecs(self.workspace_directory, env or {}, tracing)
        self._listener = listener or MeshListener()
        self._resources = ExitStack()
        self._supervisors: dict[str, ProcessSupervisor] = {}
        self._workspace_error: str | None = None
        self._reported_errors: set[str] = set()
        self._was_ready = False
        self._phase: Literal["stopped", "starting", "running"] = "stopped"
        self._status_lock = threading.RLock()
        self._lifecycle_lock = threading.RLock()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        load_settings()
        workspace = self._specs.read_workspace()
        try:
            with self._lifecycle_lock:
                self._lock_state_directory()
                terminate_orphans(self.state_directory.glob(f"*/{PROCESS_FILE}"))
                self._specs.configure_servers()
                self._specs.configure_services(workspace)
                self._phase = "starting"
                # The servers start first. They take about 0.1 s, and a service that failed to connect would back off
                # for longer.
                self._start_and_wait(self._specs.servers.values())
                self._start_and_wait(self._specs.services.values())
                self._phase = "running"
                self._publish_status()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        with self._lifecycle_lock, self._resources:
            with self._status_lock:
                if self._phase != "stopped":
                    (self.state_directory / STATUS_FILE).unlink(missing_ok=True)
                self._phase = "stopped"
            self._stop_supervisors(self._specs.processes)
            for process in self._specs.processes:
                process.stop()

    @property
    def status(self) -> DevMeshStatus:
        with self._status_lock:
            supervisors = [(process, self._supervisors.get(process.label)) for process in self._specs.processes]
            problems = {
                process.label: (supervisor.start_error or "starting") if supervisor else "not running"
                for process, supervisor in supervisors
                if not (supervisor and supervisor.is_ready)
            }
            if self._workspace_error:
                problems[WORKSPACE_FILE] = self._workspace_error
            return self._specs.build_status(problems)

    def wait_until_ready(self, timeout: float = 60) -> DevMeshStatus:
        """Return the status when every readiness probe passes. Raise `Unavailable` after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not (status := probe_readiness(self.status)).ready:
            if time.monotonic() > deadline:
                raise Unavailable(f"The mesh was not ready after {timeout:g} s: {status.problems}")
            time.sleep(0.05)
        return status

    def kill_process(self, name: str) -> None:
        """Send SIGKILL to the process `name`. Its supervisor restarts it, and `wait_until_ready` waits for that."""
        self._specs.get_process(name).kill()

    @contextmanager
    def keep_stopped(self, name: str, *, kill: bool = False) -> Iterator[None]:
        """Stop the process `name` (with SIGKILL if `kill`) for the block, then restart it and wait for readiness."""
        process = self._specs.get_process(name)
        with self._lifecycle_lock:
            self._supervisors[process.label].stop(kill=kill)
            self._stop_supervisors([process])
        yield
        with self._lifecycle_lock:
            self._start_and_wait([process])

    def reload(self) -> None:
        """Restart the services with the current code and `recibo.yaml`, without waiting until they are ready."""
        with self._lifecycle_lock:
            if self._phase != "running":
                return
            try:
                workspace = self._specs.read_workspace()
            except SetupError as error:
                self._workspace_error = str(error)
                self._reported_errors.discard(self._workspace_error)
            else:
                self._stop_supervisors(stale_processes := self._specs.get_stale_processes(workspace))
                with self._status_lock:
                    self._workspace_error = None
                    self._reported_errors.clear()
                    self._specs.configure_services(workspace)
                required_processes: list[ManagedProcess] = [
                    process for process in stale_processes if process is self._specs.nats
                ]
                required_processes += self._specs.services.values()
                self._start_supervisors(
                    process for process in required_processes if process.label not in self._supervisors
                )
            self._publish_status()

    def _lock_state_directory(self) -> None:
        try:
            self.state_directory.mkdir(mode=0o700, exist_ok=True)
            (self.state_directory / ".gitignore").write_text("*\n")
            lock = self._resources.enter_context((self.state_directory / LOCK_FILE).open("a"))
        except OSError as error:
            raise SetupError(
                f"Can't write {self.state_directory}: {error.strerror}. Check its owner and mode."
            ) from None
        # Retry, because a command that checks for a running mesh holds the lock briefly.
        for _ in range(25):
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (self.state_directory / STATUS_FILE).unlink(missing_ok=True)
                return
            time.sleep(0.02)
        running_status = read_status(self.workspace_directory)
        pid_suffix = f" (pid {running_status.pid})" if running_status else ""
        raise SetupError(
            f"`recibo dev` is already running in {self.workspace_directory}{pid_suffix}. "
            "Use that one, or stop it first."
        )

    def _start_supervisors(self, processes: Iterable[ManagedProcess]) -> list[ProcessSupervisor]:
        supervisors = [ProcessSupervisor(process, self._listener, self._publish_status) for process in processes]
        with self._status_lock:
            for supervisor in supervisors:
                supervisor.start()
                self._supervisors[supervisor.process.label] = supervisor
        return supervisors

    def _start_and_wait(self, processes: Iterable[ManagedProcess]) -> None:
        supervisors = self._start_supervisors(processes)
        while not all(supervisor.is_ready for supervisor in supervisors):
            if error := next(filter(None, (supervisor.start_error for supervisor in supervisors)), None):
                raise SetupError(error)
            time.sleep(0.02)

    def _stop_supervisors(self, processes: Iterable[ManagedProcess]) -> None:
        supervisors = [self._supervisors[process.label] for process in processes if process.label in self._supervisors]
        for stage in range(max(STOP_ORDER.values()) + 1):
            stage_supervisors = [
                supervisor for supervisor in supervisors if STOP_ORDER.get(supervisor.process.role, 0) == stage
            ]
            for supervisor in stage_supervisors:
                supervisor.stop()
            for supervisor in stage_supervisors:
                supervisor.join()
                with self._status_lock:
                    del self._supervisors[supervisor.process.label]

    def _publish_status(self) -> None:
        with self._status_lock:
            if self._phase == "stopped":
                return
            status = self.status
            try:
                write_status(self.workspace_directory, status)
            except OSError as error:
                self._listener.on_error(f"Can't write the mesh's status in {self.state_directory}: {error.strerror}.")
            if self._phase == "running":
                self._notify_listener(status)

    def _notify_listener(self, status: DevMeshStatus) -> None:
        """Report readiness and each distinct error once, because services often fail repeatedly for one cause."""
        errors = [self._workspace_error, *(supervisor.start_error for supervisor in self._supervisors.values())]
        for error in filter(None, errors):
            if error not in self._reported_errors:
                self._reported_errors.add(error)
                self._listener.on_error(error)
        if status.ready and not self._was_ready:
            self._reported_errors.clear()
            self._listener.on_ready(status)
        self._was_ready = status.ready

"""The description of a running system under test, and helpers that start its processes."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.protocol import JsonProtocol
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok

REPOSITORY_ROOT = Path(__file__).parent.parent
# These values override an environment that enables the export of LangGraph's traces to LangSmith.
NO_LANGSMITH_ENV = {"LANGSMITH_TRACING_V2": "false", "LANGSMITH_TRACING": "false"}


@dataclass(frozen=True)
class RunningSystem:
    """A system under test. A POST to `url` runs a flow and returns its output. `processes` maps names to pids."""

    url: str
    processes: dict[str, int]
    headers: dict[str, str] = field(default_factory=dict)
    protocol: JsonProtocol = field(default_factory=JsonProtocol)


class ModuleProcess(ManagedProcess):
    """Runs a module of the `benchmarks` package as a process.

    The module gets a port in the `PORT` variable. With `serves_http`, the process is ready when `/readyz` returns a
    success status.
    """

    def __init__(self, directory: Path, module: str, env: dict[str, str], *, serves_http: bool = False) -> None:
        super().__init__(directory / module)
        self.role = module
        self._env = {**os.environ, **NO_LANGSMITH_ENV, **env, "PORT": str(self.ports["main"])}
        self._serves_http = serves_http

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_HOST}:{self.ports['main']}"

    def launch_process(self) -> None:
        self.spawn_child([sys.executable, "-m", f"benchmarks.{self.role}"], cwd=REPOSITORY_ROOT, env=self._env)

    def is_ready(self) -> bool:
        return not self._serves_http or is_http_ok(self.ports["main"], "/readyz")


@contextmanager
def run_processes(*processes: ManagedProcess) -> Iterator[None]:
    """Start `processes` concurrently, and stop them in reverse order on exit."""
    with ExitStack() as stack:
        for process in processes:
            stack.callback(process.stop)
            process.launch_process()
        for process in processes:
            process.start()
        yield


def get_pids(*processes: ManagedProcess) -> dict[str, int]:
    return {process.name: process.pid for process in processes if process.pid}

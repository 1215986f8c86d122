"""Runs the `recibo` command in a subprocess."""

import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from recibo_cli.dev_server.runtime.managed_process import wait_for_processes
from recibo_cli.dev_server.runtime.state_files import DevMeshStatus, read_status
from recibo_cli.dev_server.services import probe_readiness
from tests.support.forked_process import RECIBO_COMMAND, run_forked
from tests.support.waiting import wait_until


def build_isolated_environment(overrides: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the environment without the developer's settings, which could refer to external servers."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RECIBO_", "OTEL_")) or name == "RECIBO_CACHE_DIR"
    }
    return inherited | dict(overrides or {})


def run_recibo(
    *arguments: str, cwd: Path, env: Mapping[str, str] | None = None, cold_start: bool = True
) -> subprocess.CompletedProcess[str]:
    run = subprocess.run if cold_start else run_forked
    return run(
        [*RECIBO_COMMAND, *arguments], cwd=cwd, env=build_isolated_environment(env), capture_output=True, text=True
    )


def run_recibo_json(*arguments: str, cwd: Path, env: Mapping[str, str] | None = None) -> Any:
    result = run_recibo(*arguments, "--json", cwd=cwd, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def assert_processes_exit(processes: list[psutil.Process]) -> None:
    assert wait_for_processes(processes, 30) == []


def list_processes_in_directory(directory: Path) -> list[psutil.Process]:
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(directory):
                processes.append(process)
    return processes


class DevServerProcess:
    """A running `recibo dev`."""

    def __init__(self, directory: Path, process: subprocess.Popen[bytes], output_path: Path) -> None:
        self.workspace_directory = directory
        self.process = process
        self._output_path = output_path

    @property
    def output(self) -> str:
        return self._output_path.read_text()

    def wait_until_dev_ready(
        self, condition: Callable[[DevMeshStatus], bool] = lambda status: True, timeout: float = 60
    ) -> DevMeshStatus:
        def get_ready_status() -> DevMeshStatus | None:
            assert self.process.poll() is None, self.output
            status = read_status(self.workspace_directory)
            return status if status and status.ready and condition(status) and probe_readiness(status).ready else None

        return wait_until(get_ready_status, timeout)

    def list_descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def run_dev_server(
    directory: Path,
    *options: str,
    env: Mapping[str, str] | None = None,
    command: Sequence[str] = RECIBO_COMMAND,
    user: int | None = None,
) -> Iterator[DevServerProcess]:
    output_path = directory / "dev.out"
    # Under `nohup`, the child would otherwise inherit the ignored disposition of SIGHUP.
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with output_path.open("wb") as file:
        process = subprocess.Popen(
            [*command, "dev", *options],
            cwd=directory,
            env=build_isolated_environment(env),
            stdout=file,
            stderr=file,
            user=user,
        )
    signal.signal(signal.SIGHUP, previous_handler)
    try:
        yield DevServerProcess(directory, process, output_path)
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()

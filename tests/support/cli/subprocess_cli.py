"""Runs `recibo` commands as subprocesses in a given working directory."""

import json
import os
import pty
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

from tests.support.forked_process import RECIBO_COMMAND, ForkedProcess, run_forked


class SubprocessCli:
    """Runs commands in forked processes (see `forked_process`), or in new interpreters if `cold_start` is true."""

    def __init__(
        self, working_directory: Path, env: Mapping[str, str] | None = None, *, cold_start: bool = False
    ) -> None:
        self._run, self._popen = (subprocess.run, subprocess.Popen) if cold_start else (run_forked, ForkedProcess)
        self._working_directory = working_directory
        inherited_env = {
            name: value for name, value in os.environ.items() if name not in ("RECIBO_API_URL", "RECIBO_TOKEN")
        }
        self._env = inherited_env | dict(env or {})

    def __call__(self, *arguments: str, stdin: str = "", code: int = 0) -> subprocess.CompletedProcess[str]:
        result = self._run(
            [*RECIBO_COMMAND, *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self._working_directory,
            env=self._env,
        )
        assert result.returncode == code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    def run_json(self, *arguments: str, stdin: str = "", code: int = 0) -> Any:
        return json.loads(self(*arguments, "--json", stdin=stdin, code=code).stdout)

    def run_in_pty(self, *arguments: str, stdin: str = "") -> tuple[int, str]:
        """Run a command in a pseudo-terminal, and return its exit code and terminal output."""
        controller_fd, terminal_fd = pty.openpty()
        env = self._env | {"TERM": "xterm", "COLUMNS": "120"}
        with self._popen(
            [*RECIBO_COMMAND, *arguments],
            stdin=terminal_fd,
            stdout=terminal_fd,
            stderr=terminal_fd,
            cwd=self._working_directory,
            env=env,
        ) as process:
            os.close(terminal_fd)
            os.write(controller_fd, stdin.encode())
            output = b""
            with suppress(OSError):  # On Linux, `read` raises EIO once the child closes the terminal.
                while chunk := os.read(controller_fd, 65536):
                    output += chunk
        os.close(controller_fd)
        return process.returncode, output.decode()

    @contextmanager
    def run_in_background(self, *arguments: str) -> Iterator[subprocess.Popen[str]]:
        with self._popen(
            [*RECIBO_COMMAND, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            text=True,
            cwd=self._working_directory,
            env=self._env,
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def create_cluster_cli(cluster: Any, **env: str) -> SubprocessCli:
    """Return a CLI that calls the API of `cluster` with a token that has every role."""
    return SubprocessCli(
        cluster.workspace_directory,
        cluster.env | {"RECIBO_API_URL": cluster.get_replica("api").url, "RECIBO_TOKEN": "token-root"} | env,
    )


def wait_for_stderr_line(process: subprocess.Popen[str], expected_text: str) -> str:
    """Return the next stderr line of `process` that contains `expected_text`."""
    assert process.stderr
    skipped_lines = []
    for line in process.stderr:
        if expected_text in line:
            return line
        skipped_lines.append(line)
    raise AssertionError(f"The command exited without printing {expected_text!r}:\n{''.join(skipped_lines)}")


def parse_suggested_command(text: str, prefix: str) -> list[str]:
    """Return the arguments of the first command in `text` that starts with `prefix`."""
    return next(shlex.split(line)[1:] for line in text.splitlines() if line.strip().startswith(prefix))

"""The driver that runs a command-line program as an agent's engine."""

import asyncio
import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from recibo.adapters._tracing import get_trace_headers
from recibo.agents import AgentTurn
from recibo.errors import NonRetryable
from recibo_contracts import limits
from recibo_contracts.config.agents import CliEntry
from recibo_contracts.errors import ReciboError
from recibo_worker.handlers.config_loading import (
    MAX_STDERR_BYTES,
    format_stderr_tail,
    mask_credentials,
    read_required_variables,
)

# The watchdog leads the program's process group and blocks on a pipe that only the worker has open. If the worker is
# killed, the read returns and the watchdog cleans up.
_WATCHDOG_SCRIPT = """
trap '' INT TERM HUP
read end
kill -s TERM 0
rm -rf -- "$1"
kill -s KILL 0
"""
_POLL_INTERVAL_SECONDS = 0.02


class CliDriver:
    def __init__(self, entry: CliEntry, workspace_directory: Path, has_gateway_access: bool) -> None:
        self._entry = entry
        self._command = [argument.replace("{workspace}", str(workspace_directory)) for argument in entry.command]
        if "/" in self._command[0]:
            self._command[0] = str(workspace_directory / self._command[0])
        self._has_gateway_access = has_gateway_access

    async def reply(self, turn: AgentTurn) -> str:
        description = f"The command of '{turn.agent}'"
        secrets = read_required_variables(self._entry.env, description)
        env = {"PATH": os.environ.get("PATH", os.defpath), "LANG": "C.UTF-8"}
        env |= {name.upper(): value for name, value in get_trace_headers().items()}
        if self._has_gateway_access:
            model = turn.ctx.model
            env |= {"OPENAI_BASE_URL": model.base_url, "OPENAI_MODEL": model.name}
            secrets["OPENAI_API_KEY"] = model.api_key
        with (
            tempfile.TemporaryDirectory(prefix="recibo-agent-", ignore_cleanup_errors=True) as working_directory,
            tempfile.TemporaryFile() as prompt_file,
        ):
            prompt_file.write(turn.text.encode())
            prompt_file.seek(0)
            with self._start_process(
                description,
                working_directory,
                env | {"HOME": working_directory, "TMPDIR": working_directory} | secrets,
                prompt_file,
            ) as process:
                stdout, stderr = await self._collect_output(description, process)
        if process.returncode:
            stderr_tail = format_stderr_tail(stderr, secrets.values())
            raise ReciboError(f"{description} exited with status {process.returncode}. {stderr_tail}".strip())
        return mask_credentials(stdout.decode(errors="replace"), secrets).strip()

    @contextlib.contextmanager
    def _start_process(
        self, description: str, working_directory: str, env: dict[str, str], prompt_file: IO[bytes]
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Start the program in the watchdog's process group, and kill the group on exit.

        This method uses `subprocess`, because asyncio's subprocesses cannot join a process group under uvloop.
        """
        pipe, devnull = subprocess.PIPE, subprocess.DEVNULL
        with contextlib.ExitStack() as exit_stack:
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "guard", working_directory],
                stdin=pipe,
                stdout=devnull,
                stderr=devnull,
                env={"PATH": os.defpath},
                process_group=0,
            )
            exit_stack.enter_context(watchdog)
            try:
                process = subprocess.Popen(
                    self._command,
                    stdin=prompt_file,
                    stdout=pipe,
                    stderr=pipe,
                    cwd=working_directory,
                    env=env,
                    process_group=watchdog.pid,
                )
            except (FileNotFoundError, PermissionError) as error:
                raise NonRetryable(
                    f"{description}, '{self._command[0]}', cannot be executed: {error.strerror}."
                ) from None
            exit_stack.enter_context(process)
            try:
                yield process
            finally:
                # The watchdog's process id cannot be reused until it is reaped, so this id identifies the right group.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(watchdog.pid, signal.SIGKILL)
                process.kill()

    async def _collect_output(self, description: str, process: subprocess.Popen[bytes]) -> tuple[bytearray, bytes]:
        """Return the program's stdout and the end of its stderr after it exits.

        This method does not wait for the pipes to close, because a background child process may keep them open.
        """
        stdout, stderr = bytearray(), b""
        while True:
            has_exited = process.poll() is not None
            stdout += _read_available_bytes(process.stdout)
            stderr = (stderr + _read_available_bytes(process.stderr))[-MAX_STDERR_BYTES:]
            if len(stdout) > self._entry.max_output:
                raise NonRetryable(f"{description} wrote more than its `max_output`, {self._entry.max_output:,} bytes.")
            if has_exited:
                return stdout, stderr
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)


def _read_available_bytes(pipe: IO[bytes] | None) -> bytes:
    assert pipe is not None
    os.set_blocking(pipe.fileno(), False)
    try:
        return os.read(pipe.fileno(), limits.MIB)
    except BlockingIOError:
        return b""

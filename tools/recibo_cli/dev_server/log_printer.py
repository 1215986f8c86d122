"""Prints a dev mesh's logs and events to the terminal."""

import json
import queue
import re
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote

import typer

from recibo._internal.dev_server_state import STATE_DIRECTORY
from recibo_cli.dev_server.infrastructure.servers import InfrastructureServer
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.runtime.state_files import DevMeshStatus
from recibo_cli.dev_server.supervisor import MeshListener
from recibo_cli.rendering.output import ERROR_PREFIX

LOG_LEVEL_COLORS = {"warning": "yellow", "error": "red", "critical": "red"}
SERVER_ERROR_PATTERN = re.compile(r'PANIC:|\[ERR\]|\[FTL\]|"level":"fatal"')
TREE_HEAD_MARKER = '"audit tree head"'
"""A signed tree head stays in the ledger's log file, and is not printed."""
SIGN_IN_MESSAGE = "sign in with the token that `recibo status --json` prints"
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that user-supplied text in logs cannot inject terminal escape sequences."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: repr(match[0])[1:-1], text)


def format_log_line(line: str) -> str:
    """Format a JSON log line as text. Any other line, such as a handler's `print` output, is only escaped."""
    try:
        fields: Any = json.loads(line)
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict) or "event" not in fields:
        return escape_control_characters(line)
    event, level, exception = fields.pop("event"), str(fields.pop("level", "")), fields.pop("exception", None)
    details = "".join(
        f" {key}={value if isinstance(value, str) and value.split() == [value] else json.dumps(value)}"
        for key, value in fields.items()
        if key not in ("timestamp", "service")
    )
    text = typer.style(escape_control_characters(str(event)), fg=LOG_LEVEL_COLORS.get(level)) + typer.style(
        escape_control_characters(details), dim=True
    )
    return f"{text}\n{escape_control_characters(str(exception))}" if exception else text


class LogPrinter(MeshListener):
    """Prints from a dedicated thread, so that a paused or closed terminal never blocks a restart."""

    def __init__(self, *, reload: bool) -> None:
        self._reload = reload
        self._is_banner_printed = False
        self._startup_lines: deque[str] = deque(maxlen=1000)
        self._banner_lock = threading.Lock()
        self._output_queue: queue.Queue[tuple[str, bool] | None] = queue.Queue(10_000)
        self._thread = threading.Thread(target=self._print_queued_lines, name="log-printer", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(queue.Full):
            self._output_queue.put_nowait(None)
        self._thread.join(2)

    def on_output(self, process: ManagedProcess, line: str) -> None:
        if TREE_HEAD_MARKER in line:
            return
        if not isinstance(process, InfrastructureServer) or SERVER_ERROR_PATTERN.search(line):
            self._print_log_line(process.name, format_log_line(line))

    def on_notice(self, message: str) -> None:
        self._print_log_line("recibo", typer.style(escape_control_characters(message), bold=True))

    def on_error(self, message: str) -> None:
        self._enqueue(
            typer.style(ERROR_PREFIX, fg="red", bold=True) + escape_control_characters(message), to_stderr=True
        )

    def on_ready(self, status: DevMeshStatus) -> None:
        if self._is_banner_printed:
            self.on_notice("ready")
            return
        with self._banner_lock:
            self._is_banner_printed = True
            while self._startup_lines:
                self._enqueue(self._startup_lines.popleft())
        # Redirected output is usually stored in logs, so the URL includes the token only on a terminal.
        sign_in_suffix = f"#token={quote(status.token)}" if sys.stdout.isatty() else f"  ({SIGN_IN_MESSAGE})"
        console_url = f"{status.api_url}/{sign_in_suffix}"
        rows = {
            "Console": console_url,
            "API": status.api_url,
            "Traces": status.jaeger_url,
            "Logs": f"{STATE_DIRECTORY}/logs/",
        }
        table = "".join(f"  {name:<9}{value}\n" for name, value in rows.items() if value)
        reload_notice = "Edits reload the services. " if self._reload else ""
        self._enqueue(
            f"\n{typer.style('Recibo is ready.', fg='green', bold=True)}\n{table}"
            f"In another terminal: `recibo run FLOW FILE`, or `recibo status`. {reload_notice}Ctrl-C stops it all.\n"
        )

    def _print_log_line(self, source: str, text: str) -> None:
        line = f"{typer.style(time.strftime('%X'), dim=True)} {typer.style(f'{source:<14}', fg='cyan')} {text}"
        # Lines are buffered until the mesh is ready, so that a failed start prints only its error message.
        with self._banner_lock:
            (self._enqueue if self._is_banner_printed else self._startup_lines.append)(line)

    def _enqueue(self, text: str, *, to_stderr: bool = False) -> None:
        # A line that is dropped because the queue is full is still in the log files.
        with suppress(queue.Full):
            self._output_queue.put_nowait((text, to_stderr))

    def _print_queued_lines(self) -> None:
        for text, to_stderr in iter(self._output_queue.get, None):
            with suppress(OSError, UnicodeError):
                typer.echo(text, err=to_stderr)

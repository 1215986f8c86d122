"""Runs `recibo demo` in a subprocess, with no workspace."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.cli.subprocess_cli import SubprocessCli


def list_processes_in(directory: Path) -> list[str]:
    command_lines = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(directory) in " ".join([process.cwd(), *process.cmdline()]):
                command_lines.append(" ".join(process.cmdline()))
    return command_lines


def test_the_demo_recovers_from_sigkill_applies_each_call_once_and_cleans_up(tmp_path: Path) -> None:
    # The demo must not use the servers that the user's shell points at.
    env = {"TMPDIR": str(tmp_path), "RECIBO_POSTGRES_URL": "not a URL"}
    stdout = SubprocessCli(tmp_path, env, cold_start=True)("demo", "--yes").stdout

    assert re.search(r"risk-review +completed.*SIGKILL.*approved by.*execution +completed.*Receipts", stdout, re.DOTALL)
    assert "Specialist runs: 1" in stdout
    assert "Payments service holds: 1" in stdout
    assert re.search(r"http://127\.0\.0\.1:\d+/trace/[0-9a-f]{32}", stdout)
    assert list_processes_in(tmp_path) == []
    assert list(tmp_path.iterdir()) == []

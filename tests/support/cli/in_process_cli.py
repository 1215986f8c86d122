"""Runs `recibo` commands in the test process, with the streams and the environment of Typer's `CliRunner`."""

import contextlib
import gc
import json
import sys
import tempfile
from subprocess import CompletedProcess
from unittest import mock

import pytest
from typer.testing import CliRunner

from recibo_cli.main import main


class InProcessCli:
    """Implements the interface of `SubprocessCli` for commands that need no terminal, signal or background process."""

    def __init__(self, working_directory, env=None):
        self._working_directory = working_directory
        self._env = {"RECIBO_API_URL": None, "RECIBO_TOKEN": None} | (env or {})

    @classmethod
    def for_cluster(cls, cluster):
        return cls(
            cluster.workspace_directory,
            {"RECIBO_API_URL": cluster.get_replica("api").url, "RECIBO_TOKEN": "token-root"},
        )

    def __call__(self, *arguments, stdin="", code=0):
        # `CliRunner.invoke` would bypass `main`, which maps Recibo's errors to messages and exit codes.
        with contextlib.ExitStack() as stack:
            stack.callback(gc.set_threshold, *gc.get_threshold())
            stack.enter_context(contextlib.chdir(self._working_directory))
            stack.enter_context(mock.patch.object(sys, "argv", ["recibo", *arguments]))
            stdout, stderr, _ = stack.enter_context(CliRunner().isolation(env=self._env))
            # The CLI calls `select` on standard input, which needs a file descriptor. `isolation` restores `sys.stdin`.
            sys.stdin = stack.enter_context(tempfile.TemporaryFile("w+"))
            sys.stdin.write(stdin)
            sys.stdin.seek(0)
            with pytest.raises(SystemExit) as raised:
                main()
            sys.stdout.flush()
            sys.stderr.flush()
            exit_code = raised.value.code or 0
            result = CompletedProcess(arguments, exit_code, stdout.getvalue().decode(), stderr.getvalue().decode())
        assert result.returncode == code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    def run_json(self, *arguments, stdin="", code=0):
        return json.loads(self(*arguments, "--json", stdin=stdin, code=code).stdout)

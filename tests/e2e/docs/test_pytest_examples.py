"""Runs the tests that `recibo init` writes, and those in the docs, in separate pytest processes."""

import os
import subprocess
import sys

from recibo_cli.commands.init import copy_example
from tests.support.docs import DOCUMENTATION_PAGES, extract_code_files


def run_pytest_without_plugins(workspace_directory):
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    result = subprocess.run(command, cwd=workspace_directory, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_tests_that_init_writes_pass_with_no_plugin(tmp_path):
    assert "test_flow.py" in copy_example(tmp_path)
    assert "5 passed" in run_pytest_without_plugins(tmp_path)


def test_the_tests_in_the_docs_pass(tmp_path):
    files = extract_code_files(DOCUMENTATION_PAGES["docs/guides/testing.md"])
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert f"{sum(text.count('def test_') for text in files.values())} passed" in run_pytest_without_plugins(tmp_path)

"""The invoice agent example's own tests, in a copy of its directory."""

import shutil
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.slow


def test_the_examples_own_tests_pass(tmp_path):
    workspace_directory = shutil.copytree(REPOSITORY_ROOT / "examples/invoice_agent", tmp_path / "workspace")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=workspace_directory, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr

"""Runs the code in the docs. A block that starts with `# FILE` is a file of its page's workspace."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recibo_cli.commands.init import copy_example
from recibo_cli.dev_server.mesh import DevMesh
from tests.support.dev_server.helpers import build_isolated_environment
from tests.support.docs import DOCUMENTATION_PAGES, extract_code_files


@pytest.mark.usefixtures("forked_services")
@pytest.mark.parametrize(
    "name", [name for name, page in DOCUMENTATION_PAGES.items() if "recibo.yaml" in extract_code_files(page)]
)
def test_each_documented_workspace_prints_the_documented_output(name, tmp_path):
    for file_name, text in extract_code_files(DOCUMENTATION_PAGES[name]).items():
        (tmp_path / file_name).write_text(text)
    commands = re.findall(r"^(echo .* recibo run .*?) +# (.*)$", DOCUMENTATION_PAGES[name].read_text(), re.MULTILINE)
    assert commands
    env = build_isolated_environment({"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"})
    with DevMesh(tmp_path, tracing=False):
        for command, expected in commands:
            result = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            assert json.loads(result.stdout) == json.loads(expected)


def test_the_tutorials_change_fails_two_tests_until_they_get_a_second_approval(tmp_path):
    copy_example(tmp_path)
    calls_block, change_block = re.findall(
        r"^```python\n(.*?)^```",
        page := DOCUMENTATION_PAGES["docs/getting-started/tutorial.md"].read_text(),
        re.S | re.M,
    )
    for call in re.findall(r"await \w+\(\w+, ", calls_block):
        assert call in (tmp_path / "flow.py").read_text()
    contracts_path = tmp_path / "contracts.py"
    contracts_path.write_text("".join(contracts_path.read_text().splitlines(keepends=True)[:-1]) + change_block)
    second_approval = re.search(r"`(mesh\.approve.*?)`", page)[1]
    fixed_source = re.sub(r"mesh\.approve.*", rf"\g<0>; {second_approval}", (tmp_path / "test_flow.py").read_text())
    (tmp_path / "test_fixed.py").write_text(fixed_source)
    command, env = (
        [sys.executable, "-P", "-m", "pytest", "--tb=no"],
        build_isolated_environment({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}),
    )
    stdout = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert re.findall(r"^(?:FAILED|ERROR) (\w+)", stdout, re.M) == ["test_flow"] * 2, stdout

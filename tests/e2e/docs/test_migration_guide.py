import re
import subprocess
import sys

import pytest

from recibo_cli.dev_server.mesh import DevMesh
from tests.support.dev_server.helpers import build_isolated_environment
from tests.support.docs import DOCUMENTATION_PAGES, extract_code_files


@pytest.mark.usefixtures("forked_services")
def test_the_migrated_project_prints_the_documented_output(tmp_path):
    page = DOCUMENTATION_PAGES["docs/guides/migrating-from-langgraph-server.md"]
    files = extract_code_files(page) | {"langgraph.json": re.search(r"```json\n(.*)\n", page.read_text())[1]}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def run_python(*arguments, **variables):
        env = build_isolated_environment(variables)
        result = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run_python("-m", "recibo_cli", "init")
    with DevMesh(tmp_path, tracing=False) as mesh:
        output = run_python("client.py", RECIBO_API_URL=mesh.status.api_url, RECIBO_TOKEN=mesh.status.token)
    assert output.splitlines() == re.findall(r"print\(.*  # (.*)", files["client.py"])

"""Installs Recibo outside the checkout with the documented commands, and runs the README's agent."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from recibo._internal.extras import MODULES_BY_EXTRA
from recibo.adapters import TELEMETRY_OPT_OUT_VARIABLES
from recibo_cli.dev_server.infrastructure.installer import CONDA_SPECS, ensure_server_binaries
from tests.support.dev_server.helpers import build_isolated_environment, run_dev_server
from tests.support.docs import DOCUMENTATION_PAGES, extract_code_files
from tests.support.paths import REPOSITORY_ROOT
from tests.support.programs import provision_git

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

README = (REPOSITORY_ROOT / "README.md").read_text()
INSTALLATION_PAGE = (REPOSITORY_ROOT / "docs/getting-started/installing.md").read_text()
BASE_COMMAND = "pip install 'recibo @ SOURCE'"
EXTRA_COMMANDS = re.findall(r"^((?:uv )?pip install .*'recibo\[([\w-]+)\] @ SOURCE')", INSTALLATION_PAGE, re.MULTILINE)
# An extra can change the versions of the services' dependencies.
SERVICE_MODULES = ", ".join(f"recibo_{name}.main" for name in ("api", "gateway", "ledger", "orchestrator", "worker"))
ADAPTER_SETTINGS = "specialists: {probe: {handler: 'handlers:probe_handler'}}"
ADAPTER_MODULE = """
import recibo
probe_handler = recibo.{framework}_specialist(recibo.Capability("probe", str, str), print)
"""
# The development environment overrides CrewAI's bound on openai, so only this program runs CrewAI with openai 2.
MODEL_REQUEST_PROGRAM = """
import asyncio, datetime, handlers, recibo, recibo.testing
from by_{framework} import handler

with recibo.testing.Provider(lambda request: '{{"urgent": true}}') as provider:
    model = recibo.Model(provider.base_url, "key", "main")
    ctx = recibo.Context("chat", "execution", "call", 1, "key", datetime.datetime.now(), find_model=lambda: model)
    assert asyncio.run(handler.handle(handler.capability.input.validate({{"text": "It burns."}}), ctx)).urgent
"""


class VirtualEnvironment:
    def __init__(self, directory):
        self.directory = directory
        uv_directory = Path(find_uv_bin()).parent
        search_path = [directory / "bin", provision_git().parent, "/usr/bin", "/bin", uv_directory]
        self.variables = {
            "PATH": os.pathsep.join(map(str, search_path)),
            "VIRTUAL_ENV": str(directory),
            "PYTHONPATH": "",
            # Only the imported modules are compiled, on first use, which halves the duration of an installation.
            "PIP_COMPILE": "false",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def run_command(self, command, *, cwd=None, check=True):
        env = build_isolated_environment(self.variables)
        result = subprocess.run(command, shell=True, cwd=cwd or self.directory, env=env, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def copy_to(self, directory):
        """Hard-link the packages into a new environment. Its scripts are rewritten to name its own interpreter."""
        shutil.copytree(self.directory, directory, symlinks=True, copy_function=os.link)
        for script in (directory / "bin").iterdir():
            if script.is_file() and not script.is_symlink():
                content = script.read_bytes().replace(bytes(self.directory), bytes(directory))
                script.unlink()
                script.write_bytes(content)
                script.chmod(0o755)
        return VirtualEnvironment(directory)


def install_recibo(venv, source):
    assert BASE_COMMAND in INSTALLATION_PAGE
    venv.run_command(BASE_COMMAND.replace("SOURCE", source))
    return venv


def assert_readme_agent_pays_once(venv, workspace):
    workspace.mkdir()
    for name, content in re.findall(r"^```\w+\n# (\w+\.(?:py|yaml))\n(.*?)^```", README, re.DOTALL | re.MULTILINE):
        (workspace / name).write_text(content)
    command, expected = re.search(r"^(echo .* recibo run .*?) +# (.*)$", README, re.MULTILINE).groups()
    module_path = venv.run_command("python -c 'import recibo; print(recibo.__file__)'", cwd=workspace).stdout
    assert module_path.startswith(str(venv.directory))
    for server_name in CONDA_SPECS:  # Keeps a first download out of the start-up timeout.
        ensure_server_binaries(server_name)
    with run_dev_server(workspace, env=venv.variables, command=[venv.directory / "bin/recibo"]) as server:
        server.wait_until_dev_ready(timeout=300)  # The services compile their modules on this first start.
        assert json.loads(venv.run_command(command, cwd=workspace).stdout) == json.loads(expected)


@pytest.fixture(scope="module")
def wheel_url(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", output_directory]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    [wheel] = output_directory.glob("*.whl")
    return wheel.as_uri()


@pytest.fixture(scope="module")
def wheel_venv(tmp_path_factory, wheel_url):
    directory = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    return install_recibo(VirtualEnvironment(directory), wheel_url)


def test_the_readme_agent_pays_once_from_a_wheel(wheel_venv, tmp_path):
    assert_readme_agent_pays_once(wheel_venv, tmp_path / "payer")


@pytest.mark.extras
def test_the_readme_agent_pays_once_from_a_git_url(wheel_venv, tmp_path):
    """The repository is a commit of the working tree, so that uncommitted changes are tested too."""
    repository = tmp_path / "recibo.git"
    subprocess.run([provision_git(), "init", "--quiet", "--bare", repository], check=True)
    git = [provision_git(), "--git-dir", repository, "--work-tree", REPOSITORY_ROOT]
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "add", "--all"], cwd=REPOSITORY_ROOT, check=True)
    subprocess.run([*git, *author, "commit", "--quiet", "--no-gpg-sign", "--message", "Snapshot"], check=True)
    venv = wheel_venv.copy_to(tmp_path / "venv")
    venv.run_command("pip uninstall --yes recibo")
    assert_readme_agent_pays_once(install_recibo(venv, f"git+{repository.as_uri()}"), tmp_path / "payer")


def test_every_extra_has_a_documented_command():
    assert {extra for _, extra in EXTRA_COMMANDS} == set(MODULES_BY_EXTRA)


def build_extra_case(command, extra):
    """Only one case runs in `make test-slow`: the other tests don't cover CrewAI with the openai that it declares."""
    case_id = f"{extra}-{command.split()[0]}"
    return pytest.param(command, extra, id=case_id, marks=() if case_id == "crewai-uv" else pytest.mark.extras)


@pytest.mark.parametrize(("command", "extra"), [build_extra_case(*case) for case in EXTRA_COMMANDS])
def test_an_extra_installs_and_loads_by_its_documented_command(wheel_venv, wheel_url, tmp_path, command, extra):
    venv = wheel_venv.copy_to(tmp_path / "venv")
    if extra in TELEMETRY_OPT_OUT_VARIABLES:
        framework = extra.replace("-", "_")
        (tmp_path / "handlers.py").write_text(ADAPTER_MODULE.format(framework=framework))
        for name, text in extract_code_files(DOCUMENTATION_PAGES["docs/guides/frameworks.md"]).items():
            (tmp_path / name).write_text(text)
        settings, program = ADAPTER_SETTINGS, MODEL_REQUEST_PROGRAM.format(framework=framework)
    else:
        settings = f"engines: {{main: {{provider: {extra}, model: m}}}}"
        program = f"import recibo_gateway.providers.{extra}"
    (tmp_path / "check.py").write_text(f"import {SERVICE_MODULES}\n{program}")
    (tmp_path / "recibo.yaml").write_text(f"name: shop\n{settings}\n")

    def get_code_check():
        report = json.loads(venv.run_command("recibo doctor --json", cwd=tmp_path, check=False).stdout)
        [check] = [check for check in report["checks"] if check["check"] == "code"]
        return check

    default_command = next(install_command for install_command, name in EXTRA_COMMANDS if name == extra)
    assert get_code_check()["detail"].count(f"Run: {default_command.replace('SOURCE', wheel_url)}") == 1
    venv.run_command(command.replace("SOURCE", wheel_url))
    assert get_code_check()["verdict"] == "ok"
    venv.run_command("python check.py", cwd=tmp_path)


def test_plain_pip_refuses_the_crewai_extra_instead_of_selecting_an_old_release(wheel_venv, wheel_url):
    result = wheel_venv.run_command(f"pip install --dry-run 'recibo[crewai] @ {wheel_url}'", check=False)
    assert result.returncode == 1
    assert "No matching distribution found for crewai" in result.stderr

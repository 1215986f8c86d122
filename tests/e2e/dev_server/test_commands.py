import subprocess
import sys

import pytest

from recibo_cli.commands.init import get_example_directory
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_platform.config.settings import ApiToken, hash_token
from recibo_platform.config.workspace_loader import load_workspace
from tests.support.dev_server.helpers import run_recibo, run_recibo_json


def test_help_imports_no_slow_modules():
    slow_modules = "{'pydantic', 'rich', 'httpx', 'psycopg', 'langgraph', 'rattler', 'psutil', 'asyncio'}"
    code = "import sys; from recibo_cli.main import app; app(['-h'], standalone_mode=False)"
    code += f"; print({slow_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\nset()\n")


def test_client_commands_import_no_graph_or_handler_runtime():
    runtime_modules = {
        "recibo._internal.durable_calls",
        "recibo.handlers",
        "recibo_contracts.messages",
        "recibo_contracts.config.workspace",
        "yaml",
    }
    modules = "recibo_cli.api_client.execution_report, recibo_cli.api_client.execution_follower"
    code = f"import sys, {modules}; print({runtime_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_version_option_prints_the_version(tmp_path):
    assert run_recibo("--version", cwd=tmp_path).stdout.startswith("recibo 0.")


def test_init_writes_the_example_and_prints_next_steps(tmp_path):
    result = run_recibo("init", "my [bold]shop", cwd=tmp_path)
    assert "cd 'my [bold]shop'\n  recibo dev" in result.stdout
    assert load_workspace(tmp_path / "my [bold]shop/recibo.yaml").flows
    assert not get_example_directory().is_relative_to(sys.prefix), "An editable install must use the checkout's copy."


def test_init_writes_no_files_if_one_already_exists(tmp_path):
    (tmp_path / "flow.py").write_text("mine")
    result = run_recibo("init", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "already has flow.py" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_init_preserves_an_existing_readme(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "recibo.yaml" in run_recibo_json("init", cwd=tmp_path)["files"]
    assert (tmp_path / "README.md").read_text() == "mine"


def test_generated_token_matches_its_config_entry(tmp_path):
    output = run_recibo_json(
        "token", "ana", "--role", "viewer", "--role", "risk-officer:review", "--tenant", "acme", cwd=tmp_path
    )
    expected = ApiToken(
        name="ana", sha256=hash_token(output["token"]), roles=("viewer", "risk-officer:review"), tenant="acme"
    )
    assert ApiToken(**output["entry"]) == expected


def test_migrate_applies_each_version_once(tmp_path):
    with Postgres(tmp_path) as postgres:
        env = {"RECIBO_POSTGRES_URL": postgres.url}
        assert run_recibo_json("migrate", cwd=tmp_path, env=env)["applied"][0] == 1
        assert run_recibo_json("migrate", cwd=tmp_path, env=env) == {"applied": []}


@pytest.mark.parametrize(
    ("arguments", "env", "exit_code", "message"),
    [
        (["status", "--json"], {}, 1, "`recibo dev` is not running"),
        (["token", "ana", "--role", "[red]a,b"], {}, 1, "'[red]a,b' is not a role"),
        (["migrate"], {}, 2, "RECIBO_POSTGRES_URL is not set"),
        (["dev"], {}, 2, "recibo init"),
        (["dev"], {"RECIBO_API_TOKENS": "{"}, 2, "RECIBO_API_TOKENS is not valid"),
        (["serve", "worker", "nobody"], {}, 2, "recibo.yaml"),
    ],
)
def test_failed_command_prints_one_line_and_creates_no_files(tmp_path, arguments, env, exit_code, message):
    result = run_recibo(*arguments, cwd=tmp_path, env=env)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (exit_code, "", 1), result.stderr
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []

"""Runs the rendered commands, variables and NATS configuration as local processes, with no cluster."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

from recibo_cli.commands.init import copy_example
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import SERVER_ENV, Nats
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST
from recibo_cli.dev_server.services import ServiceProcess
from tests.helm.chart import SHOP_WORKSPACE, Release
from tests.support.dev_server.helpers import run_recibo


class ChartNats(Nats):
    def __init__(self, directory, release):
        super().__init__(directory)
        self._release = release

    def launch_process(self):
        self.directory.mkdir(exist_ok=True)
        for name, text in self._release.get_objects("ConfigMap")["nats"]["data"].items():
            text = text.replace("4222", str(self.port)).replace("8222", str(self.ports["monitor"]))
            (self.directory / name).write_text(text.replace('"/data"', f'"{self.store_directory}"'))
        command = [self.ensure_executable(), "--addr", LOOPBACK_HOST, "--config", self.directory / "nats.conf"]
        self.spawn_child(command, cwd=self.directory, env=SERVER_ENV | self._release.get_env("nats"))


def test_helm_test_passes_with_the_rendered_users_and_tokens(tmp_path):
    release = Release(jaeger={"enabled": False})
    workspace = tmp_path / "workspace"
    copy_example(workspace)
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(tmp_path / "postgres"))
        nats = stack.enter_context(ChartNats(tmp_path / "nats", release))
        services = {}
        for component in ("ledger", "orchestrator", "worker-risk-review", "api"):
            env = release.get_env(component) | {"RECIBO_PORT": "0", "RECIBO_POSTGRES_URL": postgres.url}
            env["RECIBO_NATS_URL"] = env["RECIBO_NATS_URL"].replace("recibo-nats:4222", f"{LOOPBACK_HOST}:{nats.port}")
            del env["HOME"]
            env.pop("RECIBO_GATEWAY_URL", None)
            _, role, *worker = release.get_container(component)["args"]
            role, name = ("specialist", *worker) if worker else (role, role)
            directory = tmp_path / component
            service = ServiceProcess(
                role,
                name,
                directory,
                log=directory / "log",
                workspace_directory=workspace,
                env=env,
                shutdown_grace_seconds=1,
            )
            services[component] = stack.enter_context(service)
        command = [sys.executable, "-P", "-m", "recibo_cli", *release.get_container("test")["args"], "--json"]
        env = release.get_env("test") | {"RECIBO_API_URL": services["api"].url, "HOME": str(tmp_path)}
        result = subprocess.run(command, cwd=workspace, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["status"] == "completed"


def test_the_cli_prints_the_charts_nats_users(tmp_path):
    workspace = SHOP_WORKSPACE + f"  fraud-check: {{handler: 'a:e'}}\n  {'long-' * 12}one: {{handler: 'a:f'}}\n"
    (tmp_path / "recibo.yaml").write_text(workspace)
    rendered = Release(workspace=workspace).get_objects("ConfigMap")["nats"]["data"]["users.conf"]
    printed = run_recibo("nats-users", cwd=tmp_path).stdout
    assert printed.replace(" ", "") == rendered.replace(" ", "")
    assert len(set(re.findall(r"password: (.*)", printed))) == 8

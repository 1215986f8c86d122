"""Runs Recibo's services as local processes, each with only the environment variables that its role allows."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from recibo_cli.dev_server.runtime.managed_process import ManagedProcess, is_alive
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok
from recibo_cli.dev_server.runtime.state_files import DevMeshStatus
from recibo_cli.rendering.output import ERROR_PREFIX, SETUP_EXIT_CODE
from recibo_platform.messaging.nats_users import get_worker_username
from recibo_platform.runtime.secret_variables import WORKER_ROLES, is_setting_allowed

STOP_TIMEOUT_MARGIN_SECONDS = 5


def format_process_label(role: str, name: str) -> str:
    return name if name == role else f"{role}-{name}"


def get_nats_user(role: str, name: str) -> str:
    return get_worker_username(name) if role in WORKER_ROLES else role


def probe_readiness(status: DevMeshStatus) -> DevMeshStatus:
    """Return `status` updated by probing each service, which may have just exited or lost a server connection."""
    probe_failures = {
        label: "not ready"
        for label, port in status.probes.items()
        if label not in status.problems and not is_http_ok(port, "/readyz")
    }
    probe_failures |= {
        format_process_label(process.role, process.name): "starting"
        for process in status.processes
        if process.pid is None or not is_running(process.pid)
    }
    problems = probe_failures | status.problems
    return replace(status, ready=not problems, problems=problems)


def is_running(pid: int) -> bool:
    try:
        return is_alive(psutil.Process(pid))
    except psutil.Error:
        return False


class ServiceProcess(ManagedProcess):
    """One `recibo serve` process."""

    def __init__(
        self,
        role: str,
        name: str,
        directory: Path,
        *,
        log: Path,
        workspace_directory: Path,
        env: Mapping[str, str],
        shutdown_grace_seconds: float,
    ) -> None:
        super().__init__(directory, log=log)
        self.role = role
        self.stop_timeout_seconds = shutdown_grace_seconds + STOP_TIMEOUT_MARGIN_SECONDS
        self._name = name
        self._workspace_directory = workspace_directory
        self.withheld_variables: set[str] = set()
        self.project_variables: Mapping[str, str] = {}
        self._env = {key: value for key, value in env.items() if is_setting_allowed(role, key)}

    @property
    def name(self) -> str:
        return self._name

    @property
    def label(self) -> str:
        return format_process_label(self.role, self.name)

    @property
    def port(self) -> int:
        configured_port = self._env.get("RECIBO_PORT") if self.role == "api" else None
        return int(configured_port or 0) or self.ports["main"]

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_HOST}:{self.port}"

    def set_variable(self, name: str, value: str) -> None:
        """Set one variable for the next start."""
        self._env[name] = value

    def set_variables(self, *, project_variables: Mapping[str, str], withheld_variables: set[str]) -> None:
        """Configure the environment of the next start.

        Args:
            project_variables: The variables from the project's `langgraph.json`.
            withheld_variables: Additional names to remove from the environment, such as model providers' API keys.
        """
        self.project_variables, self.withheld_variables = project_variables, withheld_variables

    def launch_process(self) -> None:
        service_arguments = ["worker", self.name] if self.role in WORKER_ROLES else [self.role]
        # -P keeps the workspace's files from shadowing modules that the service itself imports.
        command = [sys.executable, "-P", "-m", "recibo_cli", "serve", *service_arguments]
        env = {
            key: value
            for key, value in {**self.project_variables, **self._env}.items()
            if key not in self.withheld_variables
        }
        env |= {"RECIBO_HOST": LOOPBACK_HOST, "RECIBO_PORT": str(self.port), "PYTHONUNBUFFERED": "1"}
        self.spawn_child(command, cwd=self._workspace_directory, env=env)

    def is_ready(self) -> bool:
        return is_http_ok(self.port, "/readyz")

    def format_start_error(self, output: list[str]) -> str:
        """Return the service's own message if it exited with a setup error, and otherwise the default message."""
        _, separator, message = "\n".join(["", *output]).rpartition(f"\n{ERROR_PREFIX}")
        if separator and self._child and self._child.exit_code == SETUP_EXIT_CODE:
            return message
        return super().format_start_error(output)

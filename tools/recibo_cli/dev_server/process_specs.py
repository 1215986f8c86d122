"""Defines the processes of a workspace's mesh and their configuration. This module starts no process."""

import os
from collections.abc import Mapping
from pathlib import Path

from recibo._internal.dev_server_state import STATE_DIRECTORY
from recibo.langchain._project_config import read_project
from recibo_cli.dev_server import environment
from recibo_cli.dev_server.audit_key import get_or_create_audit_key
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import InfrastructureServer, Jaeger, Nats, Redis
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE, DevMeshStatus, ProcessStatus, get_or_create_secret
from recibo_cli.dev_server.services import ServiceProcess, format_process_label, get_nats_user
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.durations import parse_duration
from recibo_contracts.errors import NotFound
from recibo_contracts.ids import suggest_name
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.encryption.keyring import NO_ENCRYPTION_KEY
from recibo_platform.messaging.nats_users import build_user_permissions
from recibo_platform.runtime.secret_variables import WORKER_ROLES, get_forbidden_variables


class ProcessSpecs:
    def __init__(self, workspace_directory: Path, env: Mapping[str, str], tracing: bool) -> None:
        self.servers: dict[str, InfrastructureServer] = {}
        self.services: dict[str, ServiceProcess] = {}
        self._workspace_directory = workspace_directory
        self._state_directory = workspace_directory / STATE_DIRECTORY
        self._env = environment.apply_default_variables({**os.environ, **env})
        self._tracing = tracing
        self._configured_workspace: Workspace | None = None
        self._token = ""
        self._project_variables: dict[str, str] = {}
        self._has_auth_handlers = False

    @property
    def processes(self) -> list[ManagedProcess]:
        return [*self.servers.values(), *self.services.values()]

    @property
    def nats(self) -> Nats | None:
        """The managed NATS server, or None if the user configured an external one."""
        server = self.servers.get("nats")
        return server if isinstance(server, Nats) else None

    def get_process(self, name: str) -> ManagedProcess:
        for process in self.processes:
            if name in (process.name, process.label):
                return process
        raise NotFound(f"The mesh has no process '{name}'. {suggest_name(name, [p.name for p in self.processes])}")

    def build_status(self, problems: dict[str, str]) -> DevMeshStatus:
        jaeger = self.servers.get("jaeger")
        return DevMeshStatus(
            ready=not problems,
            pid=os.getpid(),
            api_url=self.services["api"].url,
            token=self._token,
            postgres_url=self._env["RECIBO_POSTGRES_URL"],
            nats_url=self._env["RECIBO_NATS_URL"],
            nats_store=str(self.nats.store_directory) if self.nats else None,
            redis_url=self._env["RECIBO_REDIS_URL"],
            jaeger_url=jaeger.url if jaeger else None,
            processes=tuple(ProcessStatus(process.role, process.name, process.pid) for process in self.processes),
            problems=problems,
            probes={label: service.port for label, service in self.services.items()},
        )

    def read_workspace(self) -> Workspace:
        workspace = load_workspace(self._workspace_directory / WORKSPACE_FILE)
        self._project_variables = environment.read_project_variables(self._workspace_directory, self._env)
        project = read_project(self._workspace_directory)
        self._has_auth_handlers = bool(project and project.auth)
        return workspace

    def get_stale_processes(self, workspace: Workspace) -> list[ManagedProcess]:
        """Return the processes that must restart after an edit.

        The ledger and NATS run no workspace code, so they restart only after a change to `recibo.yaml`.
        """
        stale: list[ManagedProcess] = [service for service in self.services.values() if service.role != "ledger"]
        if workspace != self._configured_workspace:
            stale.append(self.services["ledger"])
        if self.nats and build_user_permissions(workspace) != self.nats.users:
            stale.append(self.nats)
        return stale

    def configure_servers(self) -> None:
        for server_class in (Postgres, Nats, Redis):
            variable = f"RECIBO_{server_class.role.upper()}_URL"
            if server_class.role in self.servers or variable not in self._env:
                server = self.servers[server_class.role] = server_class(
                    self._state_directory / server_class.role, log=self._get_log_path(server_class.role)
                )
                self._env[variable] = server.url
        if self._tracing:
            jaeger = self.servers["jaeger"] = Jaeger(self._state_directory / "jaeger", log=self._get_log_path("jaeger"))
            self._env["OTEL_EXPORTER_ZIPKIN_ENDPOINT"] = jaeger.zipkin_url
            self._env["RECIBO_TRACE_URL"] = f"{jaeger.url}/trace/{{trace_id}}"
        # Install sequentially, so that progress bars do not overlap, and in this thread, so that Ctrl-C interrupts a
        # download.
        for local_server in self.servers.values():
            local_server.ensure_executable()

    def configure_services(self, workspace: Workspace) -> None:
        self._token, self._configured_workspace = get_or_create_secret(self._state_directory / "token"), workspace
        env = self._env | {
            "RECIBO_WORKSPACE": WORKSPACE_FILE,
            "RECIBO_API_TOKENS": environment.build_api_tokens_json(self._env, self._token),
        }
        env.setdefault("RECIBO_AUDIT_KEYS", get_or_create_audit_key(self._state_directory))
        if self.nats:
            self.nats.set_users(build_user_permissions(workspace))
        shutdown_grace_seconds = parse_duration(env["RECIBO_SHUTDOWN_GRACE"])
        roles_and_names = [("auth", "auth")] if self._has_auth_handlers else []
        roles_and_names += [(role, role) for role in ("gateway", "api", "orchestrator", "ledger")]
        roles_and_names += [("specialist", name) for name in workspace.specialists]
        roles_and_names += [("effect", name) for name in workspace.effects]
        orchestrator_variables: dict[str, str] = {}
        previous_services, self.services = self.services, {}
        for role, name in roles_and_names:
            label = format_process_label(role, name)
            existing_service = previous_services.pop(label, None)
            if self.nats:
                env["RECIBO_NATS_URL"] = self.nats.get_user_url(get_nats_user(role, name))
            service = self.services[label] = existing_service or ServiceProcess(
                role,
                name,
                self._state_directory / label,
                log=self._get_log_path(label),
                workspace_directory=self._workspace_directory,
                env=env | orchestrator_variables if role == "orchestrator" else env,
                shutdown_grace_seconds=shutdown_grace_seconds,
            )
            if role == "gateway":
                env["RECIBO_GATEWAY_URL"] = service.url
            if role == "api" and "RECIBO_PUBLIC_URL" not in env:
                orchestrator_variables["RECIBO_PUBLIC_URL"] = service.url  # Notifications link to the console.
            withheld_variables = get_forbidden_variables(role, workspace)
            if role == "auth":
                env["RECIBO_AUTH_URL"] = service.url
            if role in (*WORKER_ROLES, "auth") and "postgres" not in self.servers:
                # The URL of an external database may rely on PGPASSWORD for its password.
                withheld_variables.add("PGPASSWORD")
            project_variables = {} if role in ("api", "ledger") else self._project_variables
            if role == "api":  # A reload may add or remove `auth`, and it keeps the API's other variables.
                service.set_variable("RECIBO_AUTH_URL", env.get("RECIBO_AUTH_URL", ""))
                # A generated key would protect nothing, because it would be stored beside the database.
                service.set_variable("RECIBO_ENCRYPTION_KEYS", env.get("RECIBO_ENCRYPTION_KEYS", NO_ENCRYPTION_KEY))
            service.set_variables(project_variables=project_variables, withheld_variables=withheld_variables)
        for removed_service in previous_services.values():
            removed_service.stop()

    def _get_log_path(self, label: str) -> Path:
        return self._state_directory / "logs" / f"{label}.log"

"""A mesh with its own servers, whose specialist can be scaled up while the mesh runs."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.systems import REPOSITORY_ROOT, RunningSystem
from recibo_cli.dev_server.environment import build_api_tokens_json
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Nats
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.services import ServiceProcess

WORKSPACE = Path(__file__).with_name("recibo.yaml")
SPECIALIST = "review"


class ScalableMesh:
    def __init__(self, directory: Path, resources: ExitStack) -> None:
        self._directory = directory
        self._resources = resources
        self._token = secrets.token_hex()
        self._replica_count = 0
        postgres, nats = Postgres(directory / "postgres"), Nats(directory / "nats")
        self._processes: list[ManagedProcess] = [resources.enter_context(postgres), resources.enter_context(nats)]
        self._env = {
            key: value for key, value in os.environ.items() if not key.upper().startswith(("RECIBO_", "OTEL_"))
        }
        self._env |= {"RECIBO_POSTGRES_URL": postgres.url, "RECIBO_NATS_URL": nats.url}
        self._env |= {"RECIBO_API_TOKENS": build_api_tokens_json({}, self._token), "PYTHONPATH": str(REPOSITORY_ROOT)}
        core_services = [(role, role) for role in ("api", "orchestrator", "ledger")]
        self._api, *_ = self._start_services([*core_services, ("effect", "charge")])

    def scale_up(self, replica_count: int) -> None:
        self._start_services([("specialist", SPECIALIST)] * (replica_count - self._replica_count))
        self._replica_count = replica_count

    @property
    def system(self) -> RunningSystem:
        return RunningSystem(
            f"{self._api.url}/v1/flows/standard/executions",
            {process.directory.name: process.pid for process in self._processes if process.pid},
            {"Authorization": f"Bearer {self._token}", "Prefer": "wait=60"},
        )

    def _start_services(self, roles_and_names: list[tuple[str, str]]) -> list[ServiceProcess]:
        services = []
        for index, (role, name) in enumerate(roles_and_names, len(self._processes)):
            service_directory = self._directory / f"{name}-{index}"
            service = ServiceProcess(
                role,
                name,
                service_directory,
                log=service_directory / "log",
                workspace_directory=WORKSPACE.parent,
                env=self._env,
                shutdown_grace_seconds=5,
            )
            self._resources.callback(service.stop)
            services.append(service)
        self._processes += services
        with ThreadPoolExecutor() as pool:
            list(pool.map(ServiceProcess.start, services))
        return services

import hashlib
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.aegra.protocol import GRAPH_NAME, RunStreamProtocol
from benchmarks.systems import REPOSITORY_ROOT, ModuleProcess, RunningSystem, get_pids, run_processes
from recibo_cli.dev_server.infrastructure.installer import ensure_installed, run_install_command
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import SERVER_ENV, InfrastructureServer, Nats, Redis
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok
from recibo_contracts.errors import SetupError

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
SETTINGS = {
    # Without the Redis broker, Aegra doesn't recover a run after a crash.
    "REDIS_BROKER_ENABLED": "true",
    # The default of 30 concurrent runs would queue half of the load.
    "WORKER_COUNT": "3",
    "N_JOBS_PER_WORKER": "32",
    # Aegra closes a connection above the pool size after each use, so the pool has no overflow.
    "SQLALCHEMY_POOL_SIZE": "30",
    "SQLALCHEMY_MAX_OVERFLOW": "0",
    "ENV_MODE": "PRODUCTION",
    "LOG_LEVEL": "WARNING",
    "CRON_ENABLED": "false",
    "OTEL_TARGETS": "",
    "PYTHONPATH": str(REPOSITORY_ROOT),
}


def ensure_python_executable() -> Path:
    """Return the interpreter of Aegra's virtual environment, which is created for each set of pins and interpreter."""
    digest = hashlib.sha256(REQUIREMENTS.read_bytes() + f"{sys.base_prefix} {sys.version}".encode()).hexdigest()
    return ensure_installed(f"aegra-{digest[:12]}", _create_environment) / "bin/python"


def _create_environment(prefix: Path) -> None:
    uv = shutil.which("uv") or Path(sys.executable).with_name("uv")
    install_options: list[str | Path] = ["--compile-bytecode", "--python", prefix, "--requirement", REQUIREMENTS]
    if error_message := run_install_command([uv, "venv", "--python", sys.executable, prefix]) or run_install_command(
        [uv, "pip", "install", *install_options]
    ):
        raise SetupError(
            f"Could not install {REQUIREMENTS}. Check the network, or choose other systems with --systems.\n"
            f"{error_message}"
        )


class AegraServer(InfrastructureServer):
    """One Aegra process, which serves HTTP and runs the graphs.

    It doesn't inherit the environment, so no variable of the user's can enable a trace exporter.
    """

    role = "aegra"

    def __init__(self, directory: Path, env: dict[str, str], graph_files: dict[str, Path]) -> None:
        super().__init__(directory)
        self._graph_files = graph_files
        self._env = SERVER_ENV | SETTINGS | env

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_HOST}:{self.port}"

    def ensure_executable(self) -> Path:
        return ensure_python_executable()

    def launch_process(self) -> None:
        options = [f"--host={LOOPBACK_HOST}", f"--port={self.port}", "--loop=uvloop", "--no-access-log"]
        config = {"graphs": {name: f"{file}:graph" for name, file in self._graph_files.items()}}
        (self.directory / "aegra.json").write_text(json.dumps(config))
        command: list[str | Path] = [self.ensure_executable(), "-m", "uvicorn", "aegra_api.main:app", *options]
        self.spawn_child(command, cwd=self.directory, env=self._env)

    def is_ready(self) -> bool:
        return is_http_ok(self.port, "/live")


@contextmanager
def start_aegra(directory: Path) -> Iterator[RunningSystem]:
    postgres, redis, nats = Postgres(directory / "postgres"), Redis(directory / "redis"), Nats(directory / "nats")
    with run_processes(redis, nats, postgres):
        env = {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url, "NATS_URL": nats.url}
        worker = ModuleProcess(directory, "recipe.worker", env)
        server = AegraServer(directory / "aegra", env, {GRAPH_NAME: Path(__file__).with_name("graph.py")})
        with run_processes(worker, server):
            # With the Redis broker, `/runs/wait` polls for the result every 2 s. A stream ends when the run does.
            yield RunningSystem(
                f"{server.url}/runs/stream",
                get_pids(postgres, redis, nats, worker, server),
                protocol=RunStreamProtocol(),
            )

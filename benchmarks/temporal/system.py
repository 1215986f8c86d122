from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benchmarks.systems import ModuleProcess, RunningSystem, get_pids, run_processes
from recibo_cli.dev_server.infrastructure.installer import ensure_conda_package
from recibo_cli.dev_server.infrastructure.servers import SERVER_ENV, InfrastructureServer
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok

VERSION = "1.7.0"
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")
DYNAMIC_CONFIG = (
    # The development server has one history shard. The default limit of 20 reads per second on a shard's task queue
    # delays every task of a single workflow by 50 ms.
    "history.transferProcessorMaxPollRPS=1000",
    # With one worker for each task queue, further partitions only forward tasks and polls.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
)


def ensure_server_executable() -> Path:
    return ensure_conda_package(f"temporalio-cli-{VERSION}", f"temporalio-cli={VERSION}") / "temporal"


class TemporalServer(InfrastructureServer):
    """Temporal's development server, without its web UI, on a SQLite file that is fsynced at each commit."""

    role = "temporal"

    @property
    def url(self) -> str:
        return f"{LOOPBACK_HOST}:{self.port}"

    def ensure_executable(self) -> Path:
        return ensure_server_executable()

    def launch_process(self) -> None:
        options = [f"--ip={LOOPBACK_HOST}", f"--port={self.port}", f"--http-port={self.ports['http']}"]
        options += ["--headless", "--db-filename=temporal.db", "--disable-config-file"]
        options += [f"--sqlite-pragma={pragma}" for pragma in PRAGMAS]
        options += [f"--dynamic-config-value={setting}" for setting in DYNAMIC_CONFIG]
        env = SERVER_ENV | {"HOME": str(self.directory), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.spawn_child([self.ensure_executable(), "server", "start-dev", *options], cwd=self.directory, env=env)

    def is_ready(self) -> bool:
        return is_http_ok(self.ports["http"], "/api/v1/namespaces/default")


def start_with_functions(directory: Path) -> AbstractContextManager[RunningSystem]:
    return _start_temporal(directory, "temporal.activities", "temporal.workflows")


def start_with_graph(directory: Path) -> AbstractContextManager[RunningSystem]:
    return _start_temporal(directory, "temporal.graph_activities", "temporal.graph_workflows")


@contextmanager
def _start_temporal(directory: Path, activity_module: str, workflow_module: str) -> Iterator[RunningSystem]:
    with TemporalServer(directory / "temporal") as server:
        env = {"TEMPORAL_ADDRESS": server.url}
        activities = ModuleProcess(directory, activity_module, env)
        workflows = ModuleProcess(directory, workflow_module, env, serves_http=True)
        with run_processes(activities, workflows):
            yield RunningSystem(workflows.url, get_pids(server, activities, workflows))

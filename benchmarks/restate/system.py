import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.systems import ModuleProcess, RunningSystem, get_pids, run_processes
from recibo_cli.dev_server.infrastructure.installer import ensure_installed, run_install_command
from recibo_cli.dev_server.infrastructure.servers import SERVER_ENV, InfrastructureServer
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok
from recibo_contracts.errors import SetupError

VERSION = "1.8.1"
PACKAGE = f"@restatedev/restate-server-linux-x64@{VERSION}"
# With few cores, one partition and the single-node log use the least CPU. More cores may need more partitions.
CONFIG_TEMPLATE = """
bind-ip = "{host}"
bind-port = {node}
advertised-host = "{host}"
listen-mode = "tcp"
disable-telemetry = true
log-filter = "warn"
default-num-partitions = 1
disable-prometheus = true
rocksdb-perf-level = "disable"

[ingress]
bind-address = "{host}:{main}"

[admin]
bind-address = "{host}:{admin}"

[bifrost]
default-provider = "local"

[bifrost.local]
rocksdb-disable-wal-fsync = false
rocksdb-disable-statistics = true

[worker.storage]
rocksdb-disable-statistics = true
"""


def ensure_server_executable() -> Path:
    return ensure_installed(f"restate-server-{VERSION}", _install_server) / "package/bin/restate-server"


def _install_server(prefix: Path) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("npm"):
        raise SetupError("Restate's server needs npm, on Linux for x86-64. Choose other systems with --systems.")
    with tempfile.TemporaryDirectory() as download_directory:
        error_message = run_install_command(["npm", "pack", "--silent", PACKAGE], cwd=Path(download_directory))
        prefix.mkdir()
        if error_message := error_message or run_install_command(
            ["tar", "-xf", *Path(download_directory).glob("*.tgz")], cwd=prefix
        ):
            raise SetupError(f"Could not fetch {PACKAGE}. Check the network and try again.\n{error_message}")


class RestateServer(InfrastructureServer):
    """A single Restate node. `url` is its ingress address."""

    role = "restate"

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_HOST}:{self.port}"

    def ensure_executable(self) -> Path:
        return ensure_server_executable()

    def launch_process(self) -> None:
        ports = {name: self.ports[name] for name in ("main", "node", "admin")}
        config = self.directory / "restate.toml"
        config.write_text(CONFIG_TEMPLATE.format(host=LOOPBACK_HOST, **ports))
        self.spawn_child([self.ensure_executable(), "--config-file", config], cwd=self.directory, env=SERVER_ENV)

    def is_ready(self) -> bool:
        return is_http_ok(self.ports["admin"], "/health") and is_http_ok(self.port, "/restate/health")

    def register_endpoint(self, endpoint: ModuleProcess) -> None:
        admin = f"http://{LOOPBACK_HOST}:{self.ports['admin']}"
        httpx.post(f"{admin}/deployments", json={"uri": endpoint.url}, timeout=60, trust_env=False).raise_for_status()


class EndpointProcess(ModuleProcess):
    def is_ready(self) -> bool:
        return is_http_ok(self.ports["main"], "/health")


@contextmanager
def start_restate(directory: Path, *, module: str) -> Iterator[RunningSystem]:
    """Start Restate with the flow service that `benchmarks.restate.<module>` defines."""
    server = RestateServer(directory / "restate")
    endpoints = [EndpointProcess(directory, f"restate.{name}", {}) for name in ("steps", module)]
    # The server stops first, because an endpoint waits for the server's connections to close before it exits.
    with run_processes(*endpoints, server):
        for endpoint in endpoints:
            server.register_endpoint(endpoint)
        yield RunningSystem(f"{server.url}/flow/run", get_pids(server, *endpoints))

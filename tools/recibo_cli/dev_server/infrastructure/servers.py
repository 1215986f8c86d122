"""Local NATS, Redis and Jaeger servers, which listen on loopback and are installed on first use."""

import os
from abc import abstractmethod
from pathlib import Path

from recibo_cli.dev_server.infrastructure.installer import ensure_nats_executable, ensure_server_binaries
from recibo_cli.dev_server.runtime.managed_process import ManagedProcess
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST, is_http_ok, read_response_line
from recibo_cli.dev_server.runtime.state_files import get_or_create_secret, write_private_file
from recibo_contracts.ids import hash_parts
from recibo_platform.messaging.nats_users import PermissionsByUser, render_authorization_block

ADMIN_USER = "recibo"
# The servers do not inherit the environment, because variables such as PGDATA may configure the user's own servers.
SERVER_ENV = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}


class InfrastructureServer(ManagedProcess):
    @abstractmethod
    def ensure_executable(self) -> Path:
        """Return the path of the server's executable, installing it if necessary."""

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    def port(self) -> int:
        return self.ports["main"]

    @property
    def password(self) -> str:
        return get_or_create_secret(self.directory / "password")


class Nats(InfrastructureServer):
    """NATS with JetStream, which stores its files in `store_directory`. `url` connects with all permissions."""

    role = "nats"

    def __init__(self, directory: Path, *, log: Path | None = None) -> None:
        super().__init__(directory, log=log)
        self.users: PermissionsByUser = {}

    def set_users(self, users: PermissionsByUser) -> None:
        """Replace the non-admin users. The change takes effect at the next start."""
        self.users = users

    @property
    def url(self) -> str:
        return self.get_user_url(ADMIN_USER)

    def get_user_url(self, user: str) -> str:
        return f"nats://{user}:{self._get_user_password(user)}@{LOOPBACK_HOST}:{self.port}"

    def _get_user_password(self, user: str) -> str:
        return self.password if user == ADMIN_USER else hash_parts(self.password, user)

    @property
    def store_directory(self) -> Path:
        return self.directory / "store"

    def ensure_executable(self) -> Path:
        return ensure_nats_executable()

    def launch_process(self) -> None:
        config = self.directory / "nats.conf"
        users = render_authorization_block(
            {ADMIN_USER: {}, **self.users}, lambda user: f'"{self._get_user_password(user)}"'
        )
        write_private_file(config, f'listen: "{LOOPBACK_HOST}:{self.port}"\n{users}')
        self.store_directory.mkdir(mode=0o700, exist_ok=True)
        (self.store_directory / ".intact").touch()
        command = [
            str(self.ensure_executable()),
            "--config",
            str(config),
            "--jetstream",
            "--store_dir",
            str(self.store_directory),
        ]
        self.spawn_child(command, cwd=self.directory, env=SERVER_ENV)

    def is_ready(self) -> bool:
        return read_response_line(self.port).startswith(b"INFO")

    def get_restart_reason(self) -> str | None:
        # If the store directory is deleted, the server keeps running but cannot write to its streams.
        return None if (self.store_directory / ".intact").exists() else "lost its store directory"


class Redis(InfrastructureServer):
    """Valkey without persistence, because Recibo stores only caches and rate limits in it."""

    role = "redis"

    @property
    def url(self) -> str:
        return f"redis://:{self.password}@{LOOPBACK_HOST}:{self.port}/0"

    def ensure_executable(self) -> Path:
        return ensure_server_binaries("redis") / "valkey-server"

    def launch_process(self) -> None:
        config = self.directory / "valkey.conf"
        write_private_file(
            config, f'bind {LOOPBACK_HOST}\nport {self.port}\nrequirepass {self.password}\nsave ""\nhz 1\n'
        )
        self.spawn_child([self.ensure_executable(), config], cwd=self.directory, env=SERVER_ENV)

    def is_ready(self) -> bool:
        return read_response_line(self.port, b"PING\r\n").startswith(b"-NOAUTH")


class Jaeger(InfrastructureServer):
    """Jaeger, with its UI and query API at `url`. Traces are retained for 30 days, to cover long-running executions."""

    role = "jaeger"

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_HOST}:{self.port}"

    @property
    def zipkin_url(self) -> str:
        """The endpoint that receives spans. This Jaeger build does not support OTLP."""
        return f"http://{LOOPBACK_HOST}:{self.ports['zipkin']}/api/v2/spans"

    def ensure_executable(self) -> Path:
        return ensure_server_binaries("jaeger") / "jaeger-all-in-one"

    def launch_process(self) -> None:
        # SIGKILL can leave a zero-length log file, which prevents Jaeger's store from opening.
        for file in self.directory.glob("data/*"):
            if file.suffix in (".mem", ".vlog") and file.stat().st_size == 0:
                file.unlink()
        # Every listener is configured, because the default is to bind all interfaces. Those on port 0 are unused.
        listeners = {
            "query.http-server.host-port": self.port,
            "collector.zipkin.host-port": self.ports["zipkin"],
            "collector.grpc-server.host-port": self.ports["collector"],
            "reporter.grpc.host-port": self.ports["collector"],
            "admin.http.host-port": 0,
            "collector.http-server.host-port": 0,
            "http-server.host-port": 0,
            "query.grpc-server.host-port": 0,
            "processor.jaeger-binary.server-host-port": 0,
            "processor.jaeger-compact.server-host-port": 0,
            "processor.zipkin-compact.server-host-port": 0,
        }
        options = {name: f"{LOOPBACK_HOST}:{port}" for name, port in listeners.items()} | {
            "badger.ephemeral": "false",
            "badger.directory-key": "data",
            "badger.directory-value": "data",
            "badger.span-store-ttl": "720h",
            "log-level": "warn",
        }
        command = [str(self.ensure_executable()), *(f"--{name}={value}" for name, value in options.items())]
        # JAEGER_DISABLED stops Jaeger from tracing its own queries.
        self.spawn_child(
            command, cwd=self.directory, env=SERVER_ENV | {"SPAN_STORAGE_TYPE": "badger", "JAEGER_DISABLED": "true"}
        )

    def is_ready(self) -> bool:
        return is_http_ok(self.port, "/api/services") and bool(
            read_response_line(self.ports["zipkin"], b"GET / HTTP/1.0\r\n\r\n")
        )

"""The state files in `.recibo/`, through which other commands discover a running dev mesh."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from recibo._internal.dev_server_state import STATE_DIRECTORY, STATUS_FILE, find_state, read_state

WORKSPACE_FILE = "recibo.yaml"


@dataclass(frozen=True)
class ProcessStatus:
    role: str
    name: str
    pid: int | None


@dataclass(frozen=True)
class DevMeshStatus:
    ready: bool
    pid: int
    """The pid of the supervisor process."""
    api_url: str
    token: str
    postgres_url: str
    nats_url: str
    nats_store: str | None
    redis_url: str
    jaeger_url: str | None
    processes: tuple[ProcessStatus, ...]
    problems: dict[str, str]
    """The reasons why the mesh is not ready, keyed by process label or file name."""
    probes: dict[str, int]
    """The port of each service's `/readyz`."""

    def get_pid(self, name: str) -> int | None:
        """Return the pid of the process `name`: a server's or service's role, or a worker's name in `recibo.yaml`."""
        return next((process.pid for process in self.processes if process.name == name), None)


def find_status(start_directory: Path | None = None) -> DevMeshStatus | None:
    """Return the status of the running mesh whose workspace contains `start_directory` (default: the current one)."""
    return _parse_status(find_state(start_directory))


def read_status(workspace_directory: Path) -> DevMeshStatus | None:
    return _parse_status(read_state(workspace_directory))


def _parse_status(fields: dict[str, Any] | None) -> DevMeshStatus | None:
    if fields is None:
        return None
    fields["processes"] = tuple(ProcessStatus(**process) for process in fields["processes"])
    return DevMeshStatus(**fields)


def write_status(workspace_directory: Path, status: DevMeshStatus) -> None:
    write_private_file(workspace_directory / STATE_DIRECTORY / STATUS_FILE, json.dumps(asdict(status)))


def write_private_file(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, with permissions for the owner only."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)


def get_or_create_secret(path: Path) -> str:
    """Return the secret in `path`, generating a random one on first use."""
    if not path.exists():
        write_private_file(path, os.urandom(24).hex())
    return path.read_text().strip()

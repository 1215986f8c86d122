"""Finds the mesh that `recibo dev` is running, from the state files in the workspace's `.recibo/`."""

import json
from pathlib import Path
from typing import Any
lazy import fcntl  # Lazy so that the client works on Windows, which has neither fcntl nor `recibo dev`.

STATE_DIRECTORY = ".recibo"
STATUS_FILE = "status.json"
LOCK_FILE = "dev.lock"


def find_state(start_directory: Path | None = None) -> dict[str, Any] | None:
    """Return the status of the enclosing workspace's mesh, or None if that mesh is not running.

    The search goes upwards from `start_directory`, which defaults to the working directory.
    """
    start_directory = (start_directory or Path.cwd()).resolve()
    for directory in (start_directory, *start_directory.parents):
        state = read_state(directory)
        # A workspace inside another one must not send its requests to the outer mesh.
        if state or (directory / "recibo.yaml").exists():
            return state
    return None


def read_state(workspace_directory: Path) -> dict[str, Any] | None:
    state_directory = workspace_directory / STATE_DIRECTORY
    try:
        # A killed supervisor releases its lock but leaves a stale status file, whose port another program may now use.
        if not _is_locked(state_directory / LOCK_FILE):
            return None
        state: dict[str, Any] = json.loads((state_directory / STATUS_FILE).read_text())
    except OSError:
        return None
    return state


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

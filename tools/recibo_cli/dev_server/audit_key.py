"""The dev mesh's key for the audit log, which is generated on first use."""

import base64
import os
from pathlib import Path

from recibo._internal.dev_server_state import STATE_DIRECTORY
from recibo_cli.dev_server.runtime.state_files import read_status, write_private_file

_KEY_FILE = "audit-key"


def get_or_create_audit_key(state_directory: Path) -> str:
    if not (path := state_directory / _KEY_FILE).exists():
        write_private_file(path, base64.b64encode(os.urandom(32)).decode())
    return path.read_text().strip()


def read_audit_key() -> str:
    """Return the key of the running mesh whose workspace contains the current directory, or an empty string."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (path := directory / STATE_DIRECTORY / _KEY_FILE).exists() and read_status(directory):
            return path.read_text().strip()
    return ""

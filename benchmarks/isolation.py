"""Runs the benchmark in a loopback-only network namespace, because Restate connects to the internet at startup."""

import fcntl
import os
import shutil
import socket
import struct
import sys

from recibo_cli.dev_server.infrastructure.installer import run_install_command
from recibo_contracts.errors import SetupError

ISOLATED_PID_VARIABLE = "BENCH_ISOLATED"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def enter_network_namespace(*, required: bool) -> None:
    """Re-execute the current command in a new network namespace, and return in the re-executed process.

    If no namespace can be created, raise `SetupError` when `required` is true, and otherwise return immediately.
    """
    if os.environ.get(ISOLATED_PID_VARIABLE) == str(os.getpid()):
        with socket.socket() as control_socket:
            fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        return
    # The process keeps the current user id, because PostgreSQL doesn't run as root.
    unshare = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    error_message = run_install_command([*unshare, "true"]) if shutil.which("unshare") else "unshare is not on PATH."
    if not error_message:
        os.execvpe(
            "unshare",
            [*unshare, sys.executable, *sys.orig_argv[1:]],
            {**os.environ, ISOLATED_PID_VARIABLE: str(os.getpid())},
        )
    if required:
        raise SetupError(
            f"Restate runs only in a network namespace. Choose other systems with --systems.\n{error_message}"
        )

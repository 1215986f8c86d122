"""Allocates loopback ports that are stable across runs."""

import json
import random
import socket
from pathlib import Path

from recibo_cli.dev_server.runtime.state_files import write_private_file
from recibo_contracts.errors import SetupError

LOOPBACK_HOST = "127.0.0.1"
# This is below the ephemeral port range, so an outgoing connection cannot take a port during a restart.
CANDIDATE_PORTS = range(20_000, 32_000)


class PortAllocator:
    """Named ports, persisted in a file. A port that another process bound between runs is replaced."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._allocated_ports: dict[str, int] = {}
        self._reservations: list[socket.socket] = []

    def __getitem__(self, name: str) -> int:
        if name not in self._allocated_ports:
            saved_ports: dict[str, int] = json.loads(self._file.read_text()) if self._file.exists() else {}
            candidates = [saved_ports[name]] if name in saved_ports else []
            port = next(filter(self._reserve_port, candidates + random.sample(CANDIDATE_PORTS, 100)), None)
            if port is None:
                raise SetupError(f"No port is free on {LOOPBACK_HOST}. Check that the loopback interface is up.")
            self._allocated_ports[name] = port
            write_private_file(self._file, json.dumps(saved_ports | {name: port}))
        return self._allocated_ports[name]

    def release(self) -> None:
        while self._reservations:
            self._reservations.pop().close()

    def _reserve_port(self, port: int) -> bool:
        """Reserve `port`, and return whether it was free.

        Binding the UDP port of the same number excludes other workspaces while the server is not listening.
        """
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((LOOPBACK_HOST, port))
            socket.create_server((LOOPBACK_HOST, port)).close()
        except OSError:
            reservation.close()
            return False
        self._reservations.append(reservation)
        return True


def read_response_line(port: int, request: bytes = b"") -> bytes:
    """Send `request` to a loopback port. Return the first response line, or empty bytes if the connection fails."""
    try:
        with (
            socket.create_connection((LOOPBACK_HOST, port), timeout=2) as connection,
            connection.makefile("rb") as response,
        ):
            connection.sendall(request)
            return response.readline()
    except OSError:
        return b""


def is_http_ok(port: int, path: str) -> bool:
    status_line = read_response_line(port, f"GET {path} HTTP/1.0\r\nHost: {LOOPBACK_HOST}\r\n\r\n".encode())
    return status_line.split()[1:2] == [b"200"]

"""Requests a service's health probes."""

from contextlib import closing, suppress
from http.client import HTTPConnection

from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST


def fetch_probe_status(service, path):
    """Return the HTTP status of `GET path` on `service`, or None if the connection fails."""
    with suppress(OSError), closing(HTTPConnection(LOOPBACK_HOST, service.port, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status
    return None

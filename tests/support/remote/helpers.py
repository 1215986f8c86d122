import contextlib
import socket
import subprocess
from pathlib import Path

import httpx

from recibo_cli.dev_server.runtime.ports import PortAllocator
from tests.support.waiting import wait_until

REMOTE_SUPPORT_DIRECTORY = Path(__file__).parent
WORKSPACE = REMOTE_SUPPORT_DIRECTORY / "workspace"
TOKEN = "t0ken/of+the-remote"
FLOWS = {"call": {"graph": "remote_contracts:graph"}}


class NodeServiceClient:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def list_received_requests(self, tag):
        return httpx.get(f"{self.url}/{tag}", trust_env=False).json()


def build_job_input(target_name, tag, *script, number=0):
    return {"to": target_name, "job": {"tag": tag, "script": script, "number": number}}


def build_remote_entry(name, entry):
    return {name: entry | {"contract": f"remote_contracts:{name.replace('-', '_')}"}}


@contextlib.contextmanager
def run_server_process(command, directory, env):
    """Run a program that listens on `PORT`, and yield its process and its URL."""
    # An ephemeral port could be assigned to another process while the program starts.
    ports = PortAllocator(directory / "ports.json")
    port = ports["program"]

    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, cwd=directory, env=env | {"PORT": str(port)}) as process:
        try:
            wait_until(is_listening)
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            ports.release()

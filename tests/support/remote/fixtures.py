import contextlib
import socket
import subprocess

import pytest
import yaml

from recibo.testing import Mesh
from tests.support.programs import provision_node
from tests.support.remote.helpers import FLOWS, REMOTE_SUPPORT_DIRECTORY, TOKEN, WORKSPACE, NodeServiceClient


@pytest.fixture(scope="session")
def node():
    with subprocess.Popen(
        [provision_node(), REMOTE_SUPPORT_DIRECTORY / "service.mjs"], stdout=subprocess.PIPE, text=True
    ) as process:
        yield NodeServiceClient(int(process.stdout.readline()))
        process.kill()


@pytest.fixture(scope="session")
def a2a_server():
    from tests.support.remote.a2a_server import ScriptedA2aServer

    with ScriptedA2aServer().run_server() as a2a_server:
        yield a2a_server


@pytest.fixture
def unreachable_url():
    """A loopback URL that rejects connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture
def create_mesh(tmp_path, monkeypatch):
    """A factory for an in-memory mesh whose workspace has the given sections."""
    monkeypatch.syspath_prepend(WORKSPACE)
    monkeypatch.setenv("REMOTE_TOKEN", TOKEN)

    def create(handlers=(), **sections):
        (tmp_path / "recibo.yaml").write_text(yaml.safe_dump({"name": "remote", "flows": FLOWS} | sections))
        return stack.enter_context(Mesh(tmp_path / "recibo.yaml", handlers=handlers))

    with contextlib.ExitStack() as stack:
        yield create

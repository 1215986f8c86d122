import shutil
from collections.abc import Iterator

import pytest

from recibo import Client
from recibo_cli.dev_server.mesh import DevMesh
from tests.support.cli.fixtures import cluster
from tests.support.cli.helpers import WORKSPACE
from tests.support.cli.subprocess_cli import SubprocessCli

__all__ = ["cluster"]


@pytest.fixture(scope="module")
def mesh(tmp_path_factory: pytest.TempPathFactory, forked_services: None) -> Iterator[DevMesh]:
    workspace_directory = tmp_path_factory.mktemp("workspace")
    shutil.copytree(WORKSPACE, workspace_directory, dirs_exist_ok=True)
    with DevMesh(workspace_directory, tracing=False) as mesh:
        yield mesh


@pytest.fixture
def client(mesh: DevMesh) -> Iterator[Client]:
    with Client(mesh.status.api_url, mesh.status.token) as client:
        yield client


@pytest.fixture
def recibo(mesh: DevMesh) -> SubprocessCli:
    return SubprocessCli(mesh.workspace_directory)

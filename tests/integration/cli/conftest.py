import shutil

import pytest
import yaml

from tests.support.cli.fixtures import cluster
from tests.support.cli.helpers import WORKSPACE
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV

__all__ = ["cluster"]


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(WORKSPACE / "flows.py", workers=(), env=LONG_LEASE_ENV) as mesh:
        shutil.copy(WORKSPACE / "handlers.py", mesh.workspace_directory)
        mesh.workspace = yaml.safe_load((WORKSPACE / "recibo.yaml").read_text()) | {"name": mesh.name}
        mesh.save_workspace()
        mesh.start(*CORE_SERVICES, "shout", "send")
        yield mesh


@pytest.fixture
def client(mesh):
    return mesh.client


@pytest.fixture
def recibo(mesh):
    return InProcessCli.for_cluster(mesh)

from pathlib import Path

import httpx
import pytest

from tests.support.cluster import LONG_LEASE_ENV


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(Path(__file__).with_name("flows.py"), env=LONG_LEASE_ENV) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture(scope="module")
def api(mesh):
    """A plain HTTP client with all roles. `recibo.Client` would validate and retry requests."""
    headers = {"Authorization": "Bearer token-root"}
    with httpx.Client(
        base_url=f"{mesh.get_replica('api').url}/v1", headers=headers, timeout=90, trust_env=False
    ) as client:
        yield client

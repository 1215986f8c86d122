"""Integration tests use real PostgreSQL and NATS servers, and run Recibo itself in the test process."""

import pytest

from tests.support.in_process_cluster import InProcessCluster


@pytest.fixture(scope="session")
def new_cluster(tmp_path_factory, postgres, nats):
    """Overrides the root fixture, whose clusters run each service as a process."""

    def create_cluster(flows, **options):
        return InProcessCluster(tmp_path_factory.mktemp("cluster"), postgres.url, nats.url, flows, **options)

    return create_cluster

from pathlib import Path

import pytest

from tests.support.cluster import LONG_LEASE_ENV, build_worker_entry


@pytest.fixture(scope="module")
def mesh(new_cluster):
    # With a concurrency of 2, the queue window of `pay` is one call.
    workers = {"work": build_worker_entry("work"), "pay": build_worker_entry("pay", concurrency=2)}
    workers["pay-again"] = build_worker_entry("pay-again")
    with new_cluster(Path(__file__).with_name("flows.py"), workers=workers, env=LONG_LEASE_ENV) as cluster:
        cluster.start()
        yield cluster

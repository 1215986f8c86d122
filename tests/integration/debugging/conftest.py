from pathlib import Path

import pytest

from tests.support import debugging
from tests.support.cluster import LONG_LEASE_ENV


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(Path(debugging.__path__[0], "flows.py"), env=LONG_LEASE_ENV) as cluster:
        cluster.workspace["schedules"] = {
            "yearly": {"flow": "join-beside-node", "cron": "0 0 29 2 *", "input": {"tag": "scheduled"}}
        }
        cluster.save_workspace()
        cluster.start()
        yield cluster

import shutil
from pathlib import Path

import pytest

from tests.support.cluster import SHORT_TIMEOUTS_ENV

TEST_DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="module")
def mesh(request, new_cluster):
    """A cluster that runs the test module's `FLOWS`, with the module's optional `WORKERS` and `SETTINGS`."""
    module_globals = vars(request.module)
    options = {
        "workers": module_globals.get("WORKERS", ("work", "pay")),
        "env": SHORT_TIMEOUTS_ENV | module_globals.get("SETTINGS", {}),
    }
    with new_cluster(TEST_DIRECTORY / "flows" / module_globals["FLOWS"], **options) as cluster:
        shutil.copy(TEST_DIRECTORY / "flows" / "flow_helpers.py", cluster.workspace_directory)
        cluster.start()
        cluster.get_client_for("root")
        yield cluster

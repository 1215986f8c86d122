"""Which tests are slow, and how pytest-xdist groups and orders the tests under `--dist loadfile`."""

from collections import OrderedDict

import pytest
from xdist.scheduler import LoadFileScheduling

# The tests of each directory share a package-scoped cluster, which every worker that ran one of them would start.
SHARED_CLUSTER_DIRECTORIES = ("tests/e2e/gateway/", "tests/e2e/workflows/")
# These mostly wait for cold starts of whole deployments, a browser or a control plane. `make test-slow` runs them.
SLOW_PATHS = (
    "tests/e2e/cli/test_demo.py",
    "tests/e2e/cli/test_dev_mesh.py",
    "tests/e2e/console/",
    "tests/e2e/dev_server/",
    "tests/e2e/docs/",
    "tests/e2e/examples/test_deliberation_example.py",
    "tests/e2e/examples/test_example.py",
    "tests/e2e/examples/test_refund_example.py",
    "tests/e2e/langgraph_projects/test_projects.py",
    "tests/e2e/operations/test_restore.py",
    "tests/e2e/plans/test_recovery.py",
    "tests/e2e/recovery/test_nats_cluster.py",
    "tests/e2e/remote/",
    "tests/helm/test_install.py",
    "tests/helm/test_wiring.py",
    "tests/integration/adapters/test_agno_conforms.py",
    "tests/integration/adapters/test_crewai_conforms.py",
    "tests/integration/adapters/test_langgraph_conforms.py",
    "tests/integration/adapters/test_openai_agents_conforms.py",
    "tests/integration/adapters/test_plain_conforms.py",
    "tests/integration/adapters/test_pydantic_ai_conforms.py",
)
# Longest first, according to `--durations`, so that no worker is left alone with a long file at the end of the run.
SCHEDULING_ORDER = (
    *SHARED_CLUSTER_DIRECTORIES,
    "tests/e2e/installation/",
    "tests/e2e/graph_versions/",
    "tests/chaos/",
    "tests/e2e/docs/",
    "tests/e2e/examples/",
    "tests/e2e/recovery/",
    "tests/e2e/",
    "tests/helm/",
    "tests/integration/",
)


class NamespacePackage(pytest.Package):
    """Ends a directory's package-scoped fixtures after its last test. With no `__init__.py`, they last the session."""

    def setup(self):
        """There is no `__init__.py` to import."""


def get_scheduling_rank(scope):
    ranks = (rank for rank, prefix in enumerate(SCHEDULING_ORDER) if scope.startswith(prefix))
    return next(ranks, len(SCHEDULING_ORDER))


class LongestFirstScheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        directories = (directory for directory in SHARED_CLUSTER_DIRECTORIES if nodeid.startswith(directory))
        return next(directories, super()._split_scope(nodeid))

    def _assign_work_unit(self, node):
        # The sort is stable, so files of equal rank stay in xdist's order, which is by descending test count.
        self.workqueue = OrderedDict(sorted(self.workqueue.items(), key=lambda item: get_scheduling_rank(item[0])))
        super()._assign_work_unit(node)

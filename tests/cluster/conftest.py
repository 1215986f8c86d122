import os
import uuid

import pytest

from tests.cluster.programs import run_command
from tests.cluster.release import Release


@pytest.fixture(scope="session")
def release():
    if not (os.environ.get("KUBECONFIG") and os.environ.get("IMAGE")):
        pytest.exit(
            "This test needs KUBECONFIG and IMAGE. Run `make test-cluster`; see docs/operations/cluster-test.md.", 2
        )
    options = [f"--set=defaults.image={os.environ['IMAGE']}", "--set=workers.risk-review.env.REVIEW_LOG=/tmp/reviews"]
    if values := os.environ.get("VALUES"):
        options.append(f"--values={values}")
    release = Release(f"recibo-test-{uuid.uuid4().hex[:6]}", options)
    run_command("kubectl", "create", "namespace", release.namespace)
    try:
        run_command("kubectl", "label", "namespace", release.namespace, "pod-security.kubernetes.io/enforce=restricted")
        release.deploy()
        yield release
    finally:
        print(f"\n{release.collect_diagnostics()}")
        run_command("kubectl", "delete", "namespace", release.namespace, "--wait=false")

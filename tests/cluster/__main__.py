"""`make test-cluster`: run the tests on the cluster in KUBECONFIG, or on a private node if KUBECONFIG is unset.

The arguments are passed to pytest. `--shell` opens a shell on the private node instead of running the tests.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from recibo_contracts.errors import SetupError
from tests.cluster import images
from tests.cluster.isolation import UNSHARE_COMMAND
from tests.cluster.programs import ensure_kubernetes_binaries, require_debian_packages

TEST_DIRECTORY = Path(__file__).parent


def main(arguments: list[str]) -> int:
    pytest_command = [
        sys.executable,
        "-m",
        "pytest",
        str(TEST_DIRECTORY / "test_pods.py"),
        "--verbose",
        "--capture=no",
        *arguments,
    ]
    if os.environ.get("KUBECONFIG"):
        return subprocess.call(pytest_command)
    if os.geteuid() != 0:
        raise SetupError(
            "Set KUBECONFIG to a cluster, or run as root for a private node. See docs/operations/cluster-test.md."
        )
    return run_on_private_node(["bash"] if arguments == ["--shell"] else pytest_command)


def run_on_private_node(command: list[str]) -> int:
    require_debian_packages()
    if Path(os.environ.get("RECIBO_CACHE_DIR", "/")).resolve().is_relative_to("/tmp"):
        raise SetupError(
            "Set RECIBO_CACHE_DIR outside /tmp: the substitute images embed its path, and pods mount over /tmp."
        )
    env = os.environ | {
        "PATH": f"{ensure_kubernetes_binaries()}:{os.environ['PATH']}",
        "IMAGE": images.RECIBO_IMAGE,
        "VALUES": str(images.SUBSTITUTES_DIRECTORY / "values.yaml"),
    }
    with tempfile.TemporaryDirectory(prefix="recibo-node-", dir="/tmp") as directory_name:
        directory = Path(directory_name)
        (directory / "images").mkdir()
        images.build_all_images(directory / "images")
        # The parent-death signal terminates the node even if this process is killed.
        node_command = [
            "setpriv",
            "--pdeathsig=KILL",
            *UNSHARE_COMMAND,
            sys.executable,
            "-m",
            "tests.cluster.node",
            directory_name,
        ]
        return subprocess.call([*node_command, *command], env=env)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)

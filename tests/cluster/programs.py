"""Installs and runs the external commands that the cluster test needs."""

import shutil
import subprocess
import sys
from pathlib import Path

from recibo_cli.dev_server.infrastructure import installer
from recibo_contracts.errors import SetupError

REPOSITORY_ROOT = Path(__file__).parents[2]
KUBERNETES_VERSION = "1.34"
DEBIAN_PACKAGES = {
    "buildah": "buildah",
    "catatonit": "catatonit",
    "containerd": "containerd",
    "crun": "crun",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "iptables": "iptables",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
}


def run_command(*command: str | Path, stdin: str | None = None) -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if result.returncode:
        raise SetupError(f"`{' '.join(map(str, command))}` failed:\n{result.stdout[-4000:]}{result.stderr[-4000:]}")
    return result.stdout.strip()


def require_debian_packages() -> None:
    if missing := [package for program, package in DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        raise SetupError(f"The private node needs: apt-get install --no-install-recommends {' '.join(missing)}")


def ensure_kubernetes_binaries() -> Path:
    """Return the directory with the Kubernetes, Helm, etcd and CoreDNS executables. Install them on first use."""
    specs = [f"kubernetes-{component}={KUBERNETES_VERSION}" for component in ("server", "node", "client")]

    def install(prefix: Path) -> None:
        run_command(
            sys.executable,
            "-P",
            "-m",
            "recibo_cli.dev_server.infrastructure.conda",
            prefix,
            *specs,
            "kubernetes-helm",
            "etcd",
            "coredns",
        )

    return installer.ensure_installed(f"kubernetes-{KUBERNETES_VERSION}", install) / "bin"

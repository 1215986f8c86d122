"""Isolates the private node from the host: separate pid, mount and network namespaces, and read-only sysctls."""

import os
from pathlib import Path

from recibo_contracts.errors import SetupError
from tests.cluster.programs import run_command

# When pid 1 of these namespaces exits, the kernel kills the other processes and removes every mount and firewall rule.
UNSHARE_COMMAND = ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"]
NODE_NAME = "node"
# These addresses exist only in the node's network namespace, which has no link to another namespace.
NODE_IP = "198.18.0.1"
POD_CIDR = "198.18.1.0/24"
SERVICE_CIDR = "198.18.2.0/24"
# These sysctls aren't namespaced, and the kubelet overwrites them at startup.
KUBELET_SYSCTLS = [
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
]


def isolate_node(directory: Path) -> None:
    if os.getpid() != 1 or run_command("ip", "link", "show", "up"):
        raise SetupError("The node starts only as pid 1 of new namespaces. Run `make test-cluster`.")
    run_command("mount", "--make-rprivate", "/")
    protect_kernel_settings(directory / "kernel")
    for path in ("/run", "/var/lib", "/var/log"):
        private_path = directory / "root" / path.lstrip("/")
        private_path.mkdir(parents=True)
        run_command("mount", "--bind", private_path, path)
    # Pod volumes need shared mounts. `--make-rprivate` above stops these mounts from propagating to the host.
    run_command("mount", "--make-rshared", "/")
    run_command("hostname", NODE_NAME)
    run_command("ip", "link", "set", "lo", "up")
    run_command("ip", "address", "add", f"{NODE_IP}/32", "dev", "lo")


def protect_kernel_settings(directory: Path) -> None:
    # crun can't run without cgroups on a host that mounts both cgroup v1 and cgroup v2.
    if os.path.ismount("/sys/fs/cgroup/unified"):
        run_command("umount", "/sys/fs/cgroup/unified")
    run_command("mount", "--bind", "/proc/sys", "/proc/sys")
    # The network sysctls stay writable, because they are namespaced.
    run_command("mount", "--bind", "/proc/sys/net", "/proc/sys/net")
    for path in ("/proc/sys", *run_command("findmnt", "--submounts", "--list", "-no", "TARGET", "/sys").split()):
        # With `bind`, only this namespace's mount becomes read-only, and not the underlying filesystem.
        run_command("mount", "-o", "remount,bind,ro", path)
    directory.mkdir()
    for sysctl in KUBELET_SYSCTLS:
        host_path, private_path = Path("/proc/sys", sysctl), directory / sysctl.replace("/", ".")
        private_path.write_text(host_path.read_text())
        run_command("mount", "--bind", private_path, host_path)

"""Runs a single Kubernetes node for one command: `python -m tests.cluster.node DIRECTORY COMMAND...`.

This module must be pid 1 of new namespaces. It doesn't stop the node's processes, because the kernel kills them when
pid 1 exits.
"""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path
from string import Template

from recibo_contracts.errors import SetupError
from tests.cluster.isolation import NODE_IP, NODE_NAME, POD_CIDR, SERVICE_CIDR, isolate_node
from tests.cluster.programs import run_command

CONFIG_DIRECTORY = Path(__file__).with_name("config")
VOLUME_COUNT = 6


class Node:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig.yaml"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        isolate_node(self.directory)
        self.write_config_files()
        self.spawn_process("containerd", config=self.directory / "containerd.toml")
        self.start_control_plane()
        self.wait_until_succeeds("ctr", "version")
        for archive in self.directory.glob("images/*"):
            run_command("ctr", "--namespace=k8s.io", "images", "import", archive)
        self.spawn_process(
            "kubelet", config=self.directory / "kubelet.yaml", kubeconfig=self.kubeconfig, node_ip=NODE_IP
        )
        self.spawn_process("kube-proxy", config=self.directory / "kube-proxy.yaml")
        self.spawn_process("coredns", conf=self.directory / "Corefile")
        self.create_volumes()
        self.wait_until_succeeds("kubectl", "wait", "--for=condition=Ready", f"node/{NODE_NAME}")

    def write_config_files(self) -> None:
        token = secrets.token_hex(16)
        values = {"directory": self.directory, "token": token, "node_ip": NODE_IP, "pod_range": POD_CIDR}
        for template in CONFIG_DIRECTORY.iterdir():
            (self.directory / template.name).write_text(Template(template.read_text()).safe_substitute(values))
        (self.directory / "crun").chmod(0o755)
        (self.directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        run_command("openssl", "genrsa", "-out", self.directory / "accounts.key", "2048")
        os.environ.update(KUBECONFIG=str(self.kubeconfig), KUBECACHEDIR=str(self.directory / "kubectl"))

    def start_control_plane(self) -> None:
        key = self.directory / "accounts.key"
        self.spawn_process("etcd", data_dir=self.directory / "etcd", unsafe_no_fsync="true", log_level="warn")
        self.spawn_process(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            advertise_address=NODE_IP,
            cert_dir=self.directory / "certificates",
            token_auth_file=self.directory / "tokens.csv",
            authorization_mode="RBAC",
            service_cluster_ip_range=SERVICE_CIDR,
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            kubelet_preferred_address_types="InternalIP",
        )
        self.wait_until_succeeds("kubectl", "get", "--raw=/readyz")
        single_instance_options = {"kubeconfig": self.kubeconfig, "leader_elect": "false", "secure_port": 0}
        self.spawn_process("kube-scheduler", **single_instance_options)
        self.spawn_process(
            "kube-controller-manager",
            service_account_private_key_file=key,
            root_ca_file=self.directory / "certificates/apiserver.crt",
            flex_volume_plugin_dir="/var/lib/volume-plugins",
            **single_instance_options,
        )

    def create_volumes(self) -> None:
        """Create the PersistentVolumes in advance, because the node has no dynamic provisioner."""
        run_command("kubectl", "apply", "--filename", self.directory / "storage-class.yaml")
        volume = Template((self.directory / "volume.yaml").read_text())
        for index in range(VOLUME_COUNT):
            Path(f"/var/lib/volumes/{index}").mkdir(parents=True)
        volumes = (volume.substitute(number=index, node=NODE_NAME) for index in range(VOLUME_COUNT))
        run_command("kubectl", "apply", "--filename=-", stdin="---\n".join(volumes))

    def spawn_process(self, program: str, **options: object) -> None:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        with (self.directory / f"{program}.log").open("w") as log:
            self.processes[program] = subprocess.Popen(
                [program, *flags], stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_succeeds(self, *command: str) -> None:
        deadline = time.monotonic() + 120
        while (attempt := subprocess.run(command, capture_output=True, text=True)).returncode:
            for program, process in self.processes.items():
                if process.poll() is not None:
                    log_tail = (self.directory / f"{program}.log").read_text()[-3000:]
                    raise SetupError(f"{program} exited while the node was starting:\n{log_tail}")
            if time.monotonic() > deadline:
                raise SetupError(f"`{' '.join(command)}` did not succeed before the deadline:\n{attempt.stderr}")
            time.sleep(0.5)


def run_and_reap(command: list[str]) -> int:
    """Run `command`, reap child processes until it exits, and return its exit code.

    Pid 1 inherits every orphan, and a container isn't removed until its processes are reaped.
    """
    child = subprocess.Popen(command)
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    try:
        print("Starting a private node", file=sys.stderr, flush=True)
        Node(Path(sys.argv[1])).start()
    except SetupError as error:
        sys.exit(str(error))
    sys.exit(run_and_reap(sys.argv[2:]))

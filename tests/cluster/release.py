"""A release of the chart in its own namespace, managed through helm and kubectl as an operator would manage it."""

import base64
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from tests.cluster.programs import REPOSITORY_ROOT, run_command
from tests.support.waiting import wait_until

RELEASE_NAME = "recibo"
TIMEOUT_SECONDS = 420


class Release:
    def __init__(self, namespace: str, options: list[str]) -> None:
        self.namespace = namespace
        self.options = options

    def run_kubectl(self, *arguments: str) -> str:
        return run_command("kubectl", "--namespace", self.namespace, *arguments)

    def run_helm(self, *arguments: str | Path) -> str:
        return run_command("helm", "--namespace", self.namespace, f"--timeout={TIMEOUT_SECONDS}s", *arguments)

    def deploy(self, *settings: str) -> None:
        options = [*self.options, *(f"--set={setting}" for setting in settings)]
        self.run_helm(
            "upgrade",
            "--install",
            RELEASE_NAME,
            REPOSITORY_ROOT / "charts/recibo",
            "--wait",
            "--wait-for-jobs",
            *options,
        )

    def get_secret(self, key: str) -> str:
        encoded = self.run_kubectl("get", "secret", f"{RELEASE_NAME}-secrets", f"--output=jsonpath={{.data.{key}}}")
        return base64.b64decode(encoded).decode()

    def list_pods(self, *components: str) -> list[str]:
        selector = f"--selector=app.kubernetes.io/component in ({','.join(components)})"
        pods = json.loads(self.run_kubectl("get", "pods", selector, "--output=json"))["items"]
        return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def delete_pods(self, *components: str) -> None:
        """Delete the pods of `components`, and wait until they are gone. They are killed after one or two seconds."""
        self.run_kubectl("delete", "pods", "--grace-period=1", *self.list_pods(*components))

    def wait_until_ready(self) -> None:
        def are_workloads_ready() -> bool:
            time.sleep(1)
            workloads = json.loads(self.run_kubectl("get", "deployments,statefulsets", "--output=json"))["items"]
            return all(
                workload["status"].get("readyReplicas") == workload["spec"]["replicas"] for workload in workloads
            )

        wait_until(are_workloads_ready, timeout=TIMEOUT_SECONDS)

    def collect_diagnostics(self) -> str:
        """Return the pod statuses, warning events and recent logs, for diagnosing a failure."""
        logs = [
            "logs",
            f"--selector=app.kubernetes.io/instance={RELEASE_NAME}",
            "--prefix",
            "--tail=8",
            "--ignore-errors",
        ]
        queries = (["get", "pods,persistentvolumeclaims"], ["events", "--types=Warning"], logs)
        command = ["kubectl", "--namespace", self.namespace]
        return "\n".join(subprocess.run(command + query, capture_output=True, text=True).stdout for query in queries)

    @contextmanager
    def forward_port(self, component: str, port: int) -> Iterator[str]:
        """Yield a loopback URL for one pod of a Service. The URL stops working when that pod is deleted."""
        command = ["kubectl", "--namespace", self.namespace, "port-forward", "--address=127.0.0.1"]
        with TemporaryFile() as output:
            process = subprocess.Popen([*command, f"service/{RELEASE_NAME}-{component}", f":{port}"], stdout=output)
            try:
                match = wait_until(lambda: re.search(rb"127\.0\.0\.1:\d+", os.pread(output.fileno(), 100, 0)))
                yield f"http://{match[0].decode()}"
            finally:
                process.kill()
                process.wait()

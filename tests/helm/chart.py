"""Runs Helm on the chart, and resolves the rendered pods' environment variables as a kubelet would."""

import base64
import os
import re
import subprocess

import yaml

from tests.cluster.programs import REPOSITORY_ROOT, ensure_kubernetes_binaries

CHART_DIRECTORY = REPOSITORY_ROOT / "charts/recibo"
EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples/merchant_review"
PRODUCTION_ARGUMENTS = ("--values", CHART_DIRECTORY / "values-production.yaml")
SHOP_WORKSPACE = """
name: shop
specialists:
  pricing: {handler: "a:b", concurrency: 4}
  Fraud_Check: {handler: "a:c"}
effects:
  refund: {handler: "a:d"}
"""


class HelmError(Exception):
    pass


def run_helm(*arguments, values=None, kubeconfig=os.devnull):
    """Run Helm and return its stdout. `kubeconfig` replaces KUBECONFIG, so Helm never reaches the user's cluster."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("HELM_")}
    command = [ensure_kubernetes_binaries() / "helm", *arguments, *(["--values", "-"] if values else [])]
    result = subprocess.run(
        command, input=yaml.safe_dump(values), env=env | {"KUBECONFIG": str(kubeconfig)}, capture_output=True, text=True
    )
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result.stdout


def get_component(manifest):
    return manifest["metadata"]["labels"]["app.kubernetes.io/component"]


class Release:
    def __init__(self, *arguments, name="recibo", **values):
        text = run_helm("template", name, CHART_DIRECTORY, "--namespace", "mesh", *arguments, values=values)
        self.objects = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))

    def get_objects(self, kind):
        return {get_component(manifest): manifest for manifest in self.objects if manifest["kind"] == kind}

    @property
    def pods(self):
        workloads = self.get_objects("Deployment") | self.get_objects("StatefulSet") | self.get_objects("Job")
        return {name: workload["spec"]["template"] for name, workload in workloads.items()} | self.get_objects("Pod")

    def get_container(self, component):
        return self.pods[component]["spec"]["containers"][0]

    def get_secret(self, key, name="recibo-secrets"):
        if name != "recibo-secrets":
            return f"<{name}/{key}>"
        return base64.b64decode(self.get_objects("Secret")["secrets"]["data"][key]).decode()

    def get_env(self, component):
        env = {}
        for entry in self.get_container(component)["env"]:
            assert entry["name"] not in env
            if "value" in entry:
                env[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], entry["value"])
            elif resource_field := entry["valueFrom"].get("resourceFieldRef"):
                section, resource = resource_field["resource"].split(".")
                env[entry["name"]] = self.get_container(component)["resources"][section][resource] + "B"
            else:
                env[entry["name"]] = self.get_secret(**entry["valueFrom"]["secretKeyRef"])
        return env

    def find_pods_with_env_value(self, text):
        return {name for name in self.pods if any(text in value for value in self.get_env(name).values())}

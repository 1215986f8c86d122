"""Installs and upgrades the chart against a real Kubernetes API server."""

import pytest

from tests.helm.chart import CHART_DIRECTORY, PRODUCTION_ARGUMENTS, SHOP_WORKSPACE, Release, get_component, run_helm
from tests.helm.control_plane import ApiServer, Etcd
from tests.helm.external_fields import SCALED_OBJECT_FIELDS, TRIGGER_AUTHENTICATION_FIELDS, assert_matches_fields
from tests.support.waiting import wait_until

CRD_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
AGGREGATED_DISCOVERY_MEDIA_TYPE = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd, ApiServer(tmp_path_factory.mktemp("api"), etcd) as server:
        yield server


class Namespace:
    def __init__(self, server, name):
        self.server, self.name = server, name
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        server.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def run_helm(self, *arguments, **values):
        return run_helm(*arguments, "--namespace", self.name, values=values, kubeconfig=self.server.kubeconfig)

    def deploy(self, *arguments, **values):
        return self.run_helm("upgrade", "--install", "recibo", CHART_DIRECTORY, *arguments, **values)

    def get_objects(self, plural, group="api/v1"):
        items = self.server.get(f"/{group}/namespaces/{self.name}/{plural}")["items"]
        return {get_component(item): item for item in items if item["metadata"]["labels"].get("owner") != "helm"}

    @property
    def secrets(self):
        return self.get_objects("secrets")["secrets"]["data"]

    @property
    def generations(self):
        workloads = self.get_objects("deployments", "apis/apps/v1") | self.get_objects("statefulsets", "apis/apps/v1")
        return {name: workload["metadata"]["generation"] for name, workload in workloads.items()}


@pytest.fixture
def namespace(server, tag):
    return Namespace(server, tag)


def test_upgrades_keep_the_secrets_and_restart_only_what_changed(namespace):
    assert "helm test recibo" in namespace.deploy()
    secrets, generations = namespace.secrets, namespace.generations

    namespace.deploy(workers={"risk-review": {"image": "reviewer:2"}}, migration={"image": "recibo:2"})
    assert namespace.secrets == secrets
    assert namespace.generations == generations | {"worker-risk-review": 2}
    assert namespace.get_objects("jobs", "apis/batch/v1")["migrate"]["spec"]["template"]["spec"]["containers"][0][
        "image"
    ] == ("recibo:2")

    namespace.deploy(workspace=SHOP_WORKSPACE)
    assert namespace.secrets["postgres"] == secrets["postgres"]
    assert "nats-worker-refund" in namespace.secrets
    assert "worker-risk-review" not in namespace.generations
    assert (namespace.generations["nats"], namespace.generations["postgres"]) == (2, 1)

    namespace.run_helm("uninstall", "recibo")
    namespace.deploy()
    assert namespace.secrets["postgres"] == secrets["postgres"]


def test_production_values_install(namespace):
    # --no-hooks is needed because there is no controller to run the migration's hook Job.
    options = {"ingress": {"enabled": True, "host": "recibo.example.com"}, "keda": {"enabled": False}}
    namespace.deploy(
        *PRODUCTION_ARGUMENTS,
        "--no-hooks",
        workspace=SHOP_WORKSPACE,
        workerDefaults={"restrictEgress": True},
        **options,
    )
    assert len(namespace.get_objects("horizontalpodautoscalers", "apis/autoscaling/v2")) == 3
    assert not namespace.get_objects("statefulsets", "apis/apps/v1")


@pytest.mark.parametrize("arguments", [(), PRODUCTION_ARGUMENTS], ids=["default", "production"])
def test_every_pod_meets_the_restricted_pod_security_standard(namespace, arguments):
    values = {"sidecars": [{"name": "proxy", "image": "proxy:1"}]}
    release = Release(*arguments, defaults=values)
    for name, pod in release.pods.items():
        for claim in release.get_objects("StatefulSet").get(name, {}).get("spec", {}).get("volumeClaimTemplates", []):
            pod["spec"]["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
        body = {"metadata": {"name": name}, "spec": pod["spec"]}
        namespace.server.create(f"/api/v1/namespaces/{namespace.name}/pods", body, dry_run=True)


def test_keda_is_detected_and_the_scalers_have_known_fields_and_valid_references(server, namespace):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("ScaledObject", "TriggerAuthentication"):
        plural = f"{kind.lower()}s"
        spec = {
            "group": "keda.sh",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        server.create(CRD_PATH, {"metadata": {"name": f"{plural}.keda.sh"}, "spec": spec})

    def are_crds_discovered():
        """Check the aggregated discovery list, which Helm reads and which can lag behind the group's own endpoint."""
        discovery_text = server.request("GET", "/apis", accept=AGGREGATED_DISCOVERY_MEDIA_TYPE).text
        return "scaledobjects" in discovery_text and "triggerauthentications" in discovery_text

    wait_until(are_crds_discovered)

    namespace.deploy(workspace=SHOP_WORKSPACE, workerDefaults={"autoscaling": {"enabled": True}})
    scalers = namespace.get_objects("scaledobjects", "apis/keda.sh/v1alpha1")
    [authentication] = namespace.get_objects("triggerauthentications", "apis/keda.sh/v1alpha1").values()
    deployments = namespace.get_objects("deployments", "apis/apps/v1")
    assert len(scalers) == 3
    assert_matches_fields(authentication["spec"], TRIGGER_AUTHENTICATION_FIELDS, "TriggerAuthentication")
    assert authentication["spec"]["secretTargetRef"][0]["key"] in namespace.secrets
    for component, scaler in scalers.items():
        assert_matches_fields(scaler["spec"], SCALED_OBJECT_FIELDS, "ScaledObject")
        assert scaler["spec"]["scaleTargetRef"]["name"] == deployments[component]["metadata"]["name"]
        references = {trigger["authenticationRef"]["name"] for trigger in scaler["spec"]["triggers"]}
        assert references == {authentication["metadata"]["name"]}
    assert not namespace.get_objects("horizontalpodautoscalers", "apis/autoscaling/v2")

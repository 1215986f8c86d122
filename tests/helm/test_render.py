"""Tests the manifests that the chart renders, and the values that it rejects."""

import json
import re
import tomllib

import pytest
import yaml

from recibo_contracts.config.workspace import DEFAULT_API_KEY_VARIABLES, WorkerEntry, Workspace
from recibo_platform.config.settings import Settings, hash_token, load_settings
from recibo_platform.encryption.audit_keys import AuditKeyring
from tests.cluster.programs import REPOSITORY_ROOT
from tests.helm.chart import (
    CHART_DIRECTORY,
    EXAMPLE_DIRECTORY,
    PRODUCTION_ARGUMENTS,
    SHOP_WORKSPACE,
    HelmError,
    Release,
    run_helm,
)

CORE_SERVICES = {"api", "orchestrator", "ledger", "gateway"}
WORKERS = {"worker-risk-review", "worker-hold-payouts"}
KEDA_ARGUMENTS = ("--api-versions", "keda.sh/v1alpha1")


@pytest.fixture(scope="module")
def default():
    return Release()


@pytest.fixture(scope="module")
def production():
    return Release(*PRODUCTION_ARGUMENTS)


@pytest.mark.parametrize("arguments", [(), PRODUCTION_ARGUMENTS, ("--values", EXAMPLE_DIRECTORY / "values.yaml")])
def test_the_chart_lints(arguments):
    run_helm("lint", "--strict", CHART_DIRECTORY, *arguments)


def test_chart_versions_match_the_project_version(default):
    version = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART_DIRECTORY / "Chart.yaml").read_text())["appVersion"] == version
    assert default.get_container("api")["image"] == f"recibo:{version}"
    assert f"BASE=recibo:{version}\n" in (EXAMPLE_DIRECTORY / "Dockerfile").read_text()


def test_nats_has_a_claim_for_its_marks_unless_the_database_has_no_volume(default):
    claim_name = default.get_objects("PersistentVolumeClaim")["nats"]["metadata"]["name"]
    assert {"name": "data", "persistentVolumeClaim": {"claimName": claim_name}} in default.pods["nats"]["spec"][
        "volumes"
    ]
    # Kubernetes rejects an upgrade that adds a claim template.
    assert "volumeClaimTemplates" not in default.get_objects("StatefulSet")["nats"]["spec"]
    assert not Release(postgres={"persistence": {"enabled": False}}).get_objects("PersistentVolumeClaim")


def test_default_values_install_the_complete_example(default):
    assert (
        default.get_objects("Deployment").keys()
        == default.get_objects("PodDisruptionBudget").keys()
        == CORE_SERVICES | WORKERS
    )
    assert default.get_objects("StatefulSet").keys() == {"postgres", "nats", "redis", "jaeger", "payments"}
    assert (
        default.get_objects("ConfigMap")["workspace"]["data"]["recibo.yaml"]
        == (EXAMPLE_DIRECTORY / "recibo.yaml").read_text()
    )
    assert default.find_pods_with_env_value("recibo-payments") == {"worker-hold-payouts"}
    for name, pod in default.pods.items():
        assert pod["spec"]["enableServiceLinks"] is pod["spec"]["automountServiceAccountToken"] is False
        assert default.get_container(name)["securityContext"]["readOnlyRootFilesystem"]


def test_each_secret_is_exposed_only_to_the_pods_that_need_it(default, production):
    assert default.find_pods_with_env_value(default.get_secret("postgres")) == CORE_SERVICES | {"migrate", "postgres"}
    assert default.find_pods_with_env_value(default.get_secret("redis")) == {"gateway", "redis"}
    assert (
        production.find_pods_with_env_value("<recibo-postgres/")
        == production.find_pods_with_env_value("<recibo-encryption/")
        == CORE_SERVICES | {"migrate"}
    )
    assert production.find_pods_with_env_value("<recibo-redis/") == {"gateway"}
    for user in (CORE_SERVICES | WORKERS) - {"gateway"}:
        assert default.find_pods_with_env_value(default.get_secret(f"nats-{user}")) == {user, "nats"}
        assert production.find_pods_with_env_value(f"<recibo-nats/{user}>") == {user}
    assert "RECIBO_NATS_URL" not in default.get_env("gateway")


def test_only_the_api_and_the_ledger_get_the_audit_key(default):
    keyring = AuditKeyring()
    keyring.load_keys(key := default.get_secret("audit-keys"))
    assert keyring.signer and default.find_pods_with_env_value(key) == {"api", "ledger"}
    assert Release(audit={"existingSecret": "mine"}).find_pods_with_env_value("<mine/keys>") == {"api", "ledger"}
    assert Release(audit={"enabled": False}).get_env("ledger")["RECIBO_AUDIT_KEYS"] == "none"


def test_each_service_gets_its_containers_memory_limit(default):
    limits = {default.get_env(name)["RECIBO_MEMORY_LIMIT"] for name in ("api", "orchestrator", "ledger", "gateway")}
    assert limits == {"1GiB"}


def test_api_environment_variables_are_valid_settings(monkeypatch):
    token_entry = {"name": "ana", "sha256": hash_token("ana"), "roles": ["starter"], "tenant": "acme"}
    oidc = {"issuer": "https://id.test", "audience": "mesh", "jwksUrl": "https://id.test/keys", "rolesClaim": "groups"}
    oidc |= {"identityClaim": "oid", "displayNameClaim": "upn", "tenantClaim": "org", "globalTenant": "staff"}
    release = Release(auth={"tokens": [token_entry], "oidc": oidc}, api={"env": {"RECIBO_MAX_BACKLOG": 5_000_000}})
    for name, value in release.get_env("api").items():
        if name.startswith("RECIBO_"):
            assert name.removeprefix("RECIBO_").lower() in Settings.model_fields
            monkeypatch.setenv(name, value)
    settings = load_settings()
    assert settings.max_backlog == 5_000_000
    assert (settings.oidc_identity_claim, settings.oidc_display_name_claim) == ("oid", "upn")
    assert (settings.oidc_tenant_claim, settings.oidc_global_tenant) == ("org", "staff")
    assert settings.api_tokens[0].tenant == "acme"
    assert {token.sha256: token.roles for token in settings.api_tokens} == {
        token_entry["sha256"]: ("starter",),
        hash_token(release.get_secret("admin-token")): ("*",),
        hash_token(release.get_secret("viewer-token")): ("viewer",),
    }


def test_a_worker_drains_for_its_contracts_timeout_unless_call_timeout_is_set():
    release = Release(workspace=SHOP_WORKSPACE, workers={"pricing": {"callTimeout": 120}})
    assert "RECIBO_SHUTDOWN_GRACE" not in release.get_env("worker-refund")
    assert release.pods["worker-refund"]["spec"]["terminationGracePeriodSeconds"] > 86400
    grace_seconds = float(release.get_env("worker-pricing")["RECIBO_SHUTDOWN_GRACE"])
    assert 120 < grace_seconds < release.pods["worker-pricing"]["spec"]["terminationGracePeriodSeconds"]


def test_the_production_values_run_two_replicas_of_each_effect_worker(production):
    autoscalers = production.get_objects("HorizontalPodAutoscaler")
    minimums = {name: autoscaler["spec"]["minReplicas"] for name, autoscaler in autoscalers.items()}
    assert minimums == {"worker-hold-payouts": 2, "worker-risk-review": 1}
    fixed_release = Release(*PRODUCTION_ARGUMENTS, workerDefaults={"autoscaling": {"enabled": False}})
    assert fixed_release.get_objects("Deployment")["worker-hold-payouts"]["spec"]["replicas"] == 2


def test_per_worker_values_do_not_affect_other_workers():
    overrides = {
        "image": "pricing:7",
        "replicas": 0,
        "maxUnavailable": 0,
        "callTimeout": 0.5,
        "resources": {"limits": {"memory": "8Gi"}},
        "envFrom": [{"secretRef": {"name": "rates"}}],
        "volumes": [{"name": "cache", "emptyDir": {}}],
        "sidecars": [{"name": "proxy", "image": "proxy:1"}],
        "autoscaling": {"enabled": False},
    }
    shared = {"workspace": SHOP_WORKSPACE, "workerDefaults": {"autoscaling": {"enabled": True}}}
    baseline, changed = Release(**shared), Release(**shared, workers={"pricing": overrides})
    assert {name for name in baseline.pods if baseline.pods[name] != changed.pods[name]} == {"worker-pricing"}
    container = changed.get_container("worker-pricing")
    assert (container["image"], container["envFrom"]) == (overrides["image"], overrides["envFrom"])
    assert container["resources"] == baseline.get_container("worker-pricing")["resources"] | overrides["resources"]
    assert changed.get_objects("Deployment")["worker-pricing"]["spec"]["replicas"] == 0
    assert "worker-pricing" not in changed.get_objects("PodDisruptionBudget") | changed.get_objects(
        "HorizontalPodAutoscaler"
    )


def test_any_worker_name_renders_valid_and_unique_object_names():
    names = ["api", "a-b", "a_b", "A-B", "_", "7", "x" * 63, "x" * 62 + "y"]
    workspace = json.dumps({"name": "shop", "specialists": {name: {"handler": "a:b"} for name in names}})
    release = Release(name="7." + "r" * 51, workspace=workspace)
    identities = [(manifest["kind"], manifest["metadata"]["name"]) for manifest in release.objects]
    assert len(set(identities)) == len(identities)
    assert all(re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name) for _, name in identities)
    assert sorted(release.get_container(name)["args"][2] for name in release.pods if "worker" in name) == sorted(names)


def test_agents_and_mcp_servers_with_effects_get_workers():
    server = {"url": "https://bank.example.com/mcp", "tools": ["balance", "pay"], "read_only": ["balance"]}
    workspace = {
        "name": "shop",
        "flows": {"chain": {"workflow": {"steps": ["clerk", "pricing"]}}},
        "mcp": {"bank": server, "paced": server, "library": server | {"tools": ["balance"]}},
        "specialists": {
            "clerk": {"agent": {"role": "Clerk", "driver": "a:c", "tools": [{"mcp": "bank"}]}},
            "pricing": {"handler": "a:d", "contract": "a:e"},
        },
        "effects": {"paced": {"rate": "5/s"}},
    }
    release, workers = Release(workspace=json.dumps(workspace)), Workspace.model_validate(workspace).workers
    assert workers.keys() == {"clerk", "pricing", "bank", "paced"}
    assert {name for name in release.pods if "worker" in name} == {f"worker-{name}" for name in workers}
    assert release.get_secret("nats-worker-bank") in release.get_env("worker-bank")["RECIBO_NATS_URL"]


def test_remotes_get_workers_with_their_variables():
    workspace = {
        "name": "shop",
        "specialists": {
            "quote": {"url": "http://quotes/quote", "contract": "a:b"},
            "scout": {"a2a_env": "SCOUT_URL"},
            "clerk": {"agent": {"role": "Clerk", "a2a": "http://clerk"}},
        },
        "effects": {"pay": {"url_env": "PAY_URL", "token_env": "PAY_TOKEN", "lookup_url": "http://bank/find"}},
    }
    secret_source = {"secretRef": {"name": "bank"}}
    release = Release(workspace=json.dumps(workspace), workers={"pay": {"envFrom": [secret_source]}})
    expected = {f"worker-{name}" for name in Workspace.model_validate(workspace).workers}
    assert {name for name in release.pods if "worker" in name} == expected
    assert [
        name for name in expected | CORE_SERVICES if secret_source in release.get_container(name).get("envFrom", ())
    ] == ["worker-pay"]


def test_keda_scales_workers_on_their_calls_and_services_on_cpu():
    release = Release(*KEDA_ARGUMENTS, workspace=SHOP_WORKSPACE, defaults={"autoscaling": {"enabled": True}})
    assert release.get_objects("HorizontalPodAutoscaler").keys() == CORE_SERVICES
    assert not any("replicas" in deployment["spec"] for deployment in release.get_objects("Deployment").values())
    scalers = {name: scaler["spec"] for name, scaler in release.get_objects("ScaledObject").items()}
    [trigger] = scalers["worker-pricing"]["triggers"]
    assert scalers["worker-pricing"]["minReplicaCount"] == 0
    assert trigger["metadata"] == {
        "url": "http://recibo-api.mesh.svc:8400/v1/capabilities/pricing",
        "valueLocation": "load",
        "targetValue": "4",
        "authMode": "bearer",
    }
    concurrency = WorkerEntry(handler="a:b").concurrency
    assert scalers["worker-refund"]["triggers"][0]["metadata"]["targetValue"] == str(concurrency)
    [authentication] = release.get_objects("TriggerAuthentication").values()
    assert authentication["metadata"]["name"] == trigger["authenticationRef"]["name"]
    assert authentication["spec"]["secretTargetRef"] == [
        {"parameter": "token", "name": "recibo-secrets", "key": "viewer-token"}
    ]


def test_keda_adds_no_workers_for_calls_that_wait_for_a_limit():
    limits = {
        "narrow": {"concurrency": 4, "max_concurrency": 9},
        "tiny": {"max_concurrency": 1},
        "wide": {"max_concurrency": 10**12},
        "paced": {"concurrency": 2, "rate": "10/s"},
    }
    workspace = {"name": "shop", "effects": {name: {"handler": "a:b"} | entry for name, entry in limits.items()}}
    scaling = {"autoscaling": {"enabled": True, "minReplicas": 2}}
    release = Release(*KEDA_ARGUMENTS, workspace=json.dumps(workspace), workerDefaults=scaling)
    scalers = {name: release.get_objects("ScaledObject")[f"worker-{name}"]["spec"] for name in limits}
    assert [scaler["maxReplicaCount"] for scaler in scalers.values()] == [3, 2, 10, 10]
    targets = [trigger["metadata"] for trigger in scalers["paced"]["triggers"]]
    assert {target["valueLocation"]: target["targetValue"] for target in targets} == {
        "load": "1000000000",
        "running": "1.5",
    }


def test_the_migration_is_a_hook_only_where_the_database_already_exists(default, production):
    assert "annotations" not in default.get_objects("Job")["migrate"]["metadata"]
    assert (
        production.get_objects("Job")["migrate"]["metadata"]["annotations"]["helm.sh/hook"] == "pre-install,pre-upgrade"
    )
    assert "recibo-secrets" not in json.dumps(production.pods["migrate"])


def test_network_policies_allow_exactly_the_pods_that_have_the_server_address(default):
    for name in ("postgres", "nats", "redis", "jaeger", "gateway"):
        [rule] = default.get_objects("NetworkPolicy")[name]["spec"]["ingress"]
        [roles] = [
            peer["podSelector"]["matchExpressions"][0]["values"] for peer in rule["from"] if "podSelector" in peer
        ]
        allowed_pods = {
            pod for pod, template in default.pods.items() if template["metadata"]["labels"]["recibo/role"] in roles
        }
        assert allowed_pods == default.find_pods_with_env_value(f"recibo-{name}:{rule['ports'][0]['port']}")


def test_empty_metrics_peer_list_denies_all_ingress():
    policies = Release(networkPolicy={"metricsFrom": [], "apiFrom": [{"podSelector": {}}]}).get_objects("NetworkPolicy")
    assert "ingress" not in policies["ledger"]["spec"]
    assert all(rule["from"] for policy in policies.values() for rule in policy["spec"].get("ingress", []))


def test_bundled_servers_accept_image_and_storage_overrides():
    release = Release(
        postgres={"image": "mine:1", "command": ["start"], "args": [], "persistence": {"existingClaim": "old"}},
        nats={"persistence": {"enabled": True, "storageClass": "fast"}},
        tracing={"protocol": "zipkin"},
    )
    assert release.get_container("postgres")["command"] == ["start"]
    assert "args" not in release.get_container("postgres")
    assert {"name": "data", "persistentVolumeClaim": {"claimName": "old"}} in release.pods["postgres"]["spec"][
        "volumes"
    ]
    assert (
        release.get_objects("StatefulSet")["nats"]["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"]
        == "fast"
    )
    assert release.get_env("ledger")["OTEL_EXPORTER_ZIPKIN_ENDPOINT"] == "http://recibo-jaeger:9411/api/v2/spans"


def test_content_capture_is_opt_in():
    variable = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
    assert variable not in Release().get_env("orchestrator")
    assert Release(tracing={"captureContent": True}).get_env("orchestrator")[variable] == "span_only"


def test_existing_secret_makes_rendering_deterministic():
    assert Release(existingSecret="mine").objects == Release(existingSecret="mine").objects


def test_alerts_and_the_dashboard_are_rendered_unchanged():
    release = Release(monitoring={resource: {"enabled": True} for resource in ("podMonitor", "rules", "dashboard")})
    assert release.get_objects("PrometheusRule")["alerts"]["spec"] == yaml.safe_load(
        (CHART_DIRECTORY / "files/alerts.yaml").read_text()
    )
    assert (
        release.get_objects("ConfigMap")["dashboard"]["data"]["recibo.json"]
        == (CHART_DIRECTORY / "files/dashboard.json").read_text()
    )
    assert release.get_objects("PodMonitor")


def build_workspace_with_engine(provider):
    return SHOP_WORKSPACE + f"engines: {{main: {{provider: {provider}, model: any}}}}"


def test_only_the_gateway_gets_the_providers_keys():
    key = {"OPENAI_API_KEY": {"secretKeyRef": {"name": "models", "key": "openai"}}}
    assert Release(workspace=build_workspace_with_engine("openai"), gateway={"env": key}).find_pods_with_env_value(
        "<models/"
    ) == {"gateway"}


def test_a_worker_may_share_an_env_source_with_the_gateway_but_not_the_api_keys():
    keys, proxy = {"secretRef": {"name": "models"}}, {"secretRef": {"name": "proxy"}}
    values = {"workspace": build_workspace_with_engine("openai"), "gateway": {"envFrom": [keys, proxy]}}
    assert Release(**values, workerDefaults={"envFrom": [proxy]})
    with pytest.raises(HelmError, match="would get OPENAI_API_KEY, which no worker may hold"):
        Release(**values, workerDefaults={"envFrom": [proxy, keys]})


SINKS_WORKSPACE = SHOP_WORKSPACE + "sinks: {chat: {webhook_env: CHAT_URL, secret_env: CHAT_SECRET}, audit: {log: true}}"
SINK_SECRET_VALUES = {"envFrom": [{"secretRef": {"name": "sinks"}}]}
OUTBOX_WORKSPACE = SHOP_WORKSPACE + "outboxes: {shop: {url_env: SHOP_URL}}"
OUTBOX_SECRET_VALUES = {"env": {"SHOP_URL": {"secretKeyRef": {"name": "shop-database", "key": "url"}}}}


def test_only_the_api_gets_the_url_of_an_outbox():
    release = Release(workspace=OUTBOX_WORKSPACE, api=OUTBOX_SECRET_VALUES)
    assert release.find_pods_with_env_value("<shop-database/") == {"api"}


def test_only_the_orchestrator_gets_the_sinks_variables_and_webhook_egress():
    egress_rule = {"to": [{"namespaceSelector": {"matchLabels": {"team": "chat"}}}], "ports": [{"port": 443}]}
    overrides = SINK_SECRET_VALUES | {
        "env": {"CHAT_URL": {"secretKeyRef": {"name": "chat", "key": "url"}}},
        "egress": [egress_rule],
    }
    release = Release(workspace=SINKS_WORKSPACE, orchestrator=overrides, defaults={"restrictEgress": True})
    assert release.find_pods_with_env_value("<chat/") == {"orchestrator"}
    assert {name for name in release.pods if "envFrom" in release.get_container(name)} == {"orchestrator"}
    policies = release.get_objects("NetworkPolicy")
    assert {name for name in policies if egress_rule in policies[name]["spec"].get("egress", [])} == {"orchestrator"}


@pytest.mark.parametrize(
    ("values", "url"),
    [
        ({}, "http://recibo-api.mesh.svc:8400"),
        ({"ingress": {"enabled": True, "host": "mesh.test"}}, "https://mesh.test"),
        ({"api": {"env": {"RECIBO_PUBLIC_URL": "https://own.test/mesh"}}}, "https://own.test/mesh"),
    ],
)
def test_public_url_is_the_address_at_which_callers_reach_the_api(values, url):
    assert Release(**values).get_env("api")["RECIBO_PUBLIC_URL"] == url


@pytest.mark.parametrize(("values", "paths"), [({}, {"/": "Exact", "/console": "Prefix"}), ({"console": False}, {})])
def test_the_ingress_routes_to_the_console_and_not_to_the_metrics(values, paths):
    (rule,) = Release(ingress={"enabled": True, "host": "mesh.test", **values}).get_objects("Ingress")["api"]["spec"][
        "rules"
    ]
    assert {rule_path["path"]: rule_path["pathType"] for rule_path in rule["http"]["paths"]} == paths | dict.fromkeys(
        ("/v1", "/assistants", "/threads", "/runs", "/store", "/info", "/ok"), "Prefix"
    )


def test_the_chart_accepts_every_workspace_field():
    text = """
name: shop
flows: {batch: {graph: "a:new", version: 2, draining: {1: "a:old"}, deadline: 6h}}
specialists: {pricing: {handler: "a:b", max_concurrency: 40}}
effects: {refund: {handler: "a:c", rate: 10/s}}
engines:
budget: {usd: 1}
schedules: {nightly: {flow: batch, cron: "30 2 * * *", input: {text: "{{ .Values }}"}}}
sinks: {pager: {handler: "a:page", events: ["*"]}}
outboxes:
fairness: tenant
retention: 90d
mcp: {bank: {command: [bank], tools: [pay]}}
interceptors: ["a:Audit"]
policies: [{timeout: 5s}]
expose: [batch]
"""
    assert yaml.safe_load(text).keys() == Workspace.model_fields.keys()
    assert Release(workspace=text).get_objects("ConfigMap")["workspace"]["data"]["recibo.yaml"] == text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"workspace": "recibo.yaml"}, "--set-file workspace=recibo.yaml"),
        ({"workspace": "name: 007"}, "Quote it"),
        ({"workspace": "name: a\neffects: {'*': {handler: 'a:b'}}"}, "must be 1 to 63 letters"),
        ({"workspace": "name: a\neffects: [pay]"}, "`effects` must be a mapping"),
        ({"workspace": "name: a\neffects: {pay: {}}\nspecialists: {pay: {}}"}, "both a specialist and an effect"),
        ({"workspace": "name: a\nefects: {pay: {}}"}, "`efects` is an unknown field"),
        ({"defaults": {"resources": {"limit": {"memory": "2Gi"}}}}, "limit"),
        ({"workers": {"risk-review": {"replicas": 5, "autoscaling": {"enabled": True}}}}, "has no effect"),
        ({"workers": {"risk": {}}}, "which has: hold-payouts, risk-review"),
        ({"workers": {"risk-review": {"replica": 2}}}, "replica"),
        ({"defaults": {"envFrom": []}}, "envFrom"),
        ({"defaults": {"env": {"RECIBO_POSTGRES_URL": "x"}}}, "which no worker may hold"),
        (
            {"workspace": build_workspace_with_engine("openai"), "defaults": {"env": {"OPENAI_API_KEY": "x"}}},
            "which no worker may hold",
        ),
        ({"workspace": "name: a\nsinks: {chat: log}"}, "sinks.chat must be a mapping"),
        ({"workspace": SINKS_WORKSPACE}, "key from CHAT_SECRET. Put that in a Secret, and set orchestrator.envFrom"),
        ({"workspace": SINKS_WORKSPACE, "orchestrator": {"env": {"CHAT_SECRET": "x"}}}, "its URL from CHAT_URL"),
        (
            {"workspace": SINKS_WORKSPACE, "orchestrator": SINK_SECRET_VALUES, "defaults": {"env": {"CHAT_URL": "x"}}},
            "no worker may hold",
        ),
        (
            {"workspace": SINKS_WORKSPACE, "orchestrator": SINK_SECRET_VALUES, "workerDefaults": SINK_SECRET_VALUES},
            "all of orchestrator.envFrom",
        ),
        (
            {"workspace": SINKS_WORKSPACE, "orchestrator": SINK_SECRET_VALUES | {"restrictEgress": True}},
            "in orchestrator.egress",
        ),
        ({"workspace": OUTBOX_WORKSPACE}, "URL from SHOP_URL. Put that in a Secret, and set api.envFrom"),
        ({"workspace": OUTBOX_WORKSPACE, "defaults": OUTBOX_SECRET_VALUES}, "no worker may hold"),
        ({"workspace": OUTBOX_WORKSPACE, "api": OUTBOX_SECRET_VALUES | {"restrictEgress": True}}, "in api.egress"),
        ({"api": {"env": {"RECIBO_SHUTDOWN_GRACE": "9m"}}}, "set shutdownGrace"),
        ({"postgres": {"enabled": False}}, "set postgres.existingSecret"),
        ({"nats": {"existingSecret": "mine"}}, "set nats.enabled=false"),
        ({"ingress": {"enabled": True}}, "needs ingress.host"),
        ({"auth": {"oidc": {"issuer": "https://id.test"}}}, "auth.oidc.audience"),
        ({"api": {"autoscaling": {"enabled": True, "minReplicas": 11}}}, "minReplicas is above"),
        ({"api": {"restrictEgress": True}, "networkPolicy": {"enabled": False}}, "needs networkPolicy.enabled"),
        *[
            ({"workspace": build_workspace_with_engine(provider)}, f"its key from {key}")
            for provider, key in DEFAULT_API_KEY_VARIABLES.items()
        ],
    ],
)
def test_invalid_values_fail_at_render_time_with_an_actionable_message(values, message):
    with pytest.raises(HelmError, match=re.escape(message)):
        Release(**values)

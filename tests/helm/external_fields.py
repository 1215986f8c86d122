"""The Skaffold and KEDA fields that this repository uses. Check a new field against the upstream schema."""

# The fields of skaffold/v4beta13 that skaffold.yaml may use, with their types. A list contains its items' type.
SKAFFOLD_FIELDS = {
    "apiVersion": str,
    "kind": str,
    "metadata": {"name": str},
    "build": {
        "artifacts": [
            {"image": str, "context": str, "docker": {"dockerfile": str}, "requires": [{"image": str, "alias": str}]}
        ],
        "local": {"useBuildkit": bool, "push": bool},
    },
    "deploy": {
        "helm": {
            "releases": [
                dict.fromkeys(("name", "chartPath", "namespace"), str)
                | dict.fromkeys(("createNamespace", "skipBuildDependencies"), bool)
                | dict.fromkeys(("setFiles", "setValues", "setValueTemplates"), dict)
                | {"valuesFiles": [str]}
            ]
        },
        "tolerateFailuresUntilDeadline": bool,
    },
    "profiles": [
        {
            "name": str,
            "activation": [{"command": str}],
            "patches": [{"op": str, "path": str, "value": object}],
            "portForward": [{"resourceType": str, "resourceName": str, "namespace": str, "port": int}],
        }
    ],
}
# The fields of the `spec` of keda.sh/v1alpha1 resources. `metadata` has the fields of the metrics-api scaler.
SCALED_OBJECT_FIELDS = {
    "scaleTargetRef": {"name": str},
    "minReplicaCount": int,
    "maxReplicaCount": int,
    "pollingInterval": int,
    "cooldownPeriod": int,
    "initialCooldownPeriod": int,
    "triggers": [
        {
            "type": str,
            "metricType": str,
            "metadata": {"url": str, "valueLocation": str, "targetValue": str, "authMode": str},
            "authenticationRef": {"name": str},
        }
    ],
}
TRIGGER_AUTHENTICATION_FIELDS = {"secretTargetRef": [{"parameter": str, "name": str, "key": str}]}


def assert_matches_fields(value, expected, path):
    assert isinstance(value, expected if isinstance(expected, type) else type(expected)), path
    if isinstance(expected, dict):
        for name, field_value in value.items():
            assert name in expected, f"{path} has the unknown field {name}"
            assert_matches_fields(field_value, expected[name], f"{path}/{name}")
    elif isinstance(expected, list):
        for index, item in enumerate(value):
            assert_matches_fields(item, expected[0], f"{path}/{index}")

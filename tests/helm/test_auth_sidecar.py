"""The sidecar that runs a project's `Auth` handlers."""

import pytest

from tests.helm.chart import HelmError, Release


def test_the_sidecar_has_only_its_own_variables():
    handlers = {"enabled": True, "env": {"JWT_KEY": {"secretKeyRef": {"name": "login", "key": "jwt"}}}}
    release = Release(
        auth={"handlers": handlers},
        encryption={"existingSecret": "keys"},
        api={"envFrom": [{"secretRef": {"name": "api-keys"}}]},
    )
    pod = release.pods["api"]["spec"]
    (sidecar,) = pod["initContainers"]
    assert sidecar["args"] == ["serve", "auth", "--host", "127.0.0.1", "--port", "8420"]
    assert release.get_env("api")["RECIBO_AUTH_URL"] == "http://127.0.0.1:8420"
    assert ([entry["name"] for entry in sidecar["env"]], sidecar.get("envFrom")) == (["JWT_KEY", "HOME"], None)
    assert {mount["name"] for mount in sidecar["volumeMounts"]} <= {volume["name"] for volume in pod["volumes"]}
    assert [name for name, template in release.pods.items() if "initContainers" in template["spec"]] == ["api"]


def test_the_sidecar_cannot_be_given_a_database_url():
    with pytest.raises(HelmError, match="none of Recibo's settings"):
        Release(auth={"handlers": {"enabled": True, "env": {"RECIBO_POSTGRES_URL": "postgresql://localhost"}}})


def test_the_sidecar_needs_encryption():
    with pytest.raises(HelmError, match=r"needs encryption\.existingSecret"):
        Release(auth={"handlers": {"enabled": True}})

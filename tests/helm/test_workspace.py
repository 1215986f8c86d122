"""Tests that the files from `recibo init` and the profiles of skaffold.yaml render a valid release."""

import pytest
import yaml

from recibo_cli.commands.init import copy_example
from tests.cluster.programs import REPOSITORY_ROOT
from tests.helm.chart import Release
from tests.helm.external_fields import SKAFFOLD_FIELDS, assert_matches_fields


def load_skaffold_config(profile):
    """Return the contents of skaffold.yaml with the patches of `profile` applied."""
    config = yaml.safe_load((REPOSITORY_ROOT / "skaffold.yaml").read_text())
    [patches] = [entry["patches"] for entry in config["profiles"] if entry["name"] == profile]
    for patch in patches:
        *path, field = patch["path"].split("/")[1:]
        parent = config
        for segment in path:
            parent = parent[int(segment) if segment.isdigit() else segment]
        assert (field in parent) == (patch["op"] == "replace")
        parent[field] = patch["value"]
    return config


def test_init_writes_a_dockerfile_and_values_that_the_chart_accepts(tmp_path):
    assert {"Dockerfile", ".dockerignore", "values.yaml"} <= set(copy_example(tmp_path))
    release = Release("--values", tmp_path / "values.yaml", "--set-file", f"workspace={tmp_path / 'recibo.yaml'}")
    image = release.get_container("worker-hold-payouts")["image"]
    assert f"--tag {image} " in (tmp_path / "Dockerfile").read_text()
    assert release.get_container("payments")["image"] == image


def test_init_does_not_overwrite_an_existing_dockerfile(tmp_path):
    (tmp_path / "Dockerfile").write_text("mine")
    assert "recibo.yaml" in copy_example(tmp_path)
    assert (tmp_path / "Dockerfile").read_text() == "mine"


@pytest.mark.parametrize("profile", ["dev", "prod"])
def test_a_skaffold_profile_has_known_fields_and_valid_references(profile):
    config = load_skaffold_config(profile)
    assert (config["apiVersion"], config["kind"]) == ("skaffold/v4beta13", "Config")
    assert_matches_fields(config, SKAFFOLD_FIELDS, "skaffold.yaml")
    artifacts = {artifact["image"]: artifact for artifact in config["build"]["artifacts"]}
    for artifact in artifacts.values():
        dockerfile = (REPOSITORY_ROOT / artifact.get("context", ".") / artifact["docker"]["dockerfile"]).read_text()
        for dependency in artifact.get("requires", ()):
            assert dependency["image"] in artifacts
            assert f"ARG {dependency['alias']}=" in dockerfile
    [release] = config["deploy"]["helm"]["releases"]
    assert (REPOSITORY_ROOT / release["chartPath"] / "Chart.yaml").is_file()
    assert set(release["setValueTemplates"].values()) <= {
        f"{{{{.IMAGE_FULLY_QUALIFIED_{image}}}}}" for image in artifacts
    }


@pytest.mark.parametrize("profile", ["dev", "prod"])
def test_a_skaffold_profile_renders(profile):
    [entry] = load_skaffold_config(profile)["deploy"]["helm"]["releases"]
    values = entry.get("setValues", {}) | dict.fromkeys(entry["setValueTemplates"], "built:1")
    release = Release(
        *[f"--values={REPOSITORY_ROOT / file}" for file in entry["valuesFiles"]],
        *[f"--set-file={key}={REPOSITORY_ROOT / file}" for key, file in entry["setFiles"].items()],
        *[f"--set={key}={value}" for key, value in values.items()],
        name=entry["name"],
    )
    assert {release.get_container(name)["image"] for name in release.get_objects("Deployment")} == {"built:1"}
    assert ("postgres" in release.pods) == (profile == "dev")

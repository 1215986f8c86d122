"""Error messages for optional extras that are missing or have an unsupported version."""

import json
import sys

import pytest

from recibo._internal.extras import describe_missing_extra, find_version_conflict, require_extra
from recibo_cli.doctor.workspace_code import WorkspaceCode
from recibo_contracts.errors import SetupError
from recibo_platform.config.workspace_loader import load_workspace


def collect_doctor_failures(directory, workspace_yaml):
    (file := directory / "recibo.yaml").write_text(f"name: shop\n{workspace_yaml}")
    return [
        result.detail
        for result in WorkspaceCode(load_workspace(file)).load_and_check(file)
        if result.verdict == "failed"
    ]


@pytest.mark.parametrize(("provider", "missing_module"), [("anthropic", "any_llm"), ("google", "google")])
def test_doctor_reports_the_missing_extra_of_an_agent_engine(tmp_path, monkeypatch, provider, missing_module):
    workspace_yaml = (
        f"engines: {{main: {{provider: {provider}, model: m}}}}\nspecialists: {{clerk: {{agent: {{role: Clerk}}}}}}"
    )
    assert collect_doctor_failures(tmp_path, workspace_yaml) == []
    monkeypatch.setitem(sys.modules, missing_module, None)
    monkeypatch.delitem(sys.modules, "google.genai", raising=False)
    assert collect_doctor_failures(tmp_path, workspace_yaml) == [
        f"The engine 'main' {describe_missing_extra(provider)}"
    ]


@pytest.mark.parametrize("framework", ["agno", "crewai"])
def test_doctor_reports_the_missing_extra_that_a_handler_imports(tmp_path, monkeypatch, tag, framework):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, framework, None)
    (tmp_path / f"m{tag}.py").write_text(f"import {framework}")
    (failure,) = collect_doctor_failures(tmp_path, f"specialists: {{clerk: {{handler: 'm{tag}:review'}}}}")
    assert failure.endswith(f"(m{tag}.py, line 1). It {describe_missing_extra(framework)}")


@pytest.mark.parametrize(
    ("origin", "expected_arguments"),
    [
        ({"url": "file:///w/recibo.whl", "archive_info": {}}, "'recibo[agno] @ file:///w/recibo.whl'"),
        ({"url": "file:///src/recibo", "dir_info": {}}, "'recibo[agno] @ file:///src/recibo'"),
        ({"url": "file:///my%20src", "dir_info": {"editable": True}}, "--editable '/my src[agno]'"),
        (
            {"url": "https://example.com/r", "vcs_info": {"vcs": "git", "commit_id": "1a"}},
            "'recibo[agno] @ git+https://example.com/r@1a'",
        ),
        ({"url": "https://example.com/r.whl?private_token=t", "archive_info": {}}, "'recibo[agno] @ SOURCE'"),
        ({"url": "https://t@example.com/r", "vcs_info": {"vcs": "git", "commit_id": "1"}}, "'recibo[agno] @ SOURCE'"),
        (None, "'recibo[agno] @ SOURCE'"),
    ],
)
def test_the_install_command_uses_the_origin_of_the_recibo_distribution(
    tmp_path, monkeypatch, origin, expected_arguments
):
    (dist_info := tmp_path / "recibo-0.1.0.dist-info").mkdir()
    if origin:
        (dist_info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    assert describe_missing_extra("agno") == f"needs the extra 'agno'. Run: pip install {expected_arguments}"


def test_the_crewai_extra_is_installed_with_uv():
    assert "pip's --ignore-requires-python. Run: uv pip install " in describe_missing_extra("crewai")


@pytest.fixture
def install_version(tmp_path, monkeypatch):
    """Return a function that shadows an installed distribution's metadata with that of another version."""

    def install_metadata(name, version):
        (directory := tmp_path / f"site/{name}-{version}.dist-info").mkdir(parents=True)
        (directory / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(directory.parent)
        find_version_conflict.cache_clear()

    yield install_metadata
    find_version_conflict.cache_clear()


@pytest.mark.parametrize(
    ("extra", "version", "installer"),
    [("crewai", "0.11.2", "uv pip"), ("crewai", "99.0", "uv pip"), ("agno", "2.0.0", "pip"), ("agno", "99.0", "pip")],
)
def test_an_unsupported_framework_version_is_rejected(install_version, extra, version, installer):
    require_extra(extra, "The adapter")
    install_version(extra, version)
    expected = rf"The adapter needs {extra}~=[\d.]+, but version {version} is installed\..* Run: {installer} install "
    with pytest.raises(SetupError, match=expected):
        require_extra(extra, "The adapter")


@pytest.mark.parametrize("source", ["", "raise TypeError('Incompatible with this Python')"])
def test_doctor_reports_an_outdated_crewai_version_when_an_import_fails(
    tmp_path, monkeypatch, install_version, tag, source
):
    install_version("crewai", "0.11.2")
    (tmp_path / "site/crewai.py").write_text(source)
    monkeypatch.setitem(sys.modules, "crewai", None)  # Registers the module's restoration.
    del sys.modules["crewai"]
    (tmp_path / f"m{tag}.py").write_text("from crewai import Flow")
    (failure,) = collect_doctor_failures(tmp_path, f"specialists: {{clerk: {{handler: 'm{tag}:review'}}}}")
    assert "but version 0.11.2 is installed" in failure

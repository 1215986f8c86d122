"""Builds the documentation site with the configuration of `make docs`, in a temporary directory."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY_ROOT

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGE_PATHS = sorted(page.relative_to(DOCS_DIRECTORY) for page in DOCS_DIRECTORY.rglob("*.md"))


def copy_sources(project_directory):
    """Copy the configuration and the pages, because Zensical writes only below its configuration's directory."""
    shutil.copy(REPOSITORY_ROOT / "zensical.toml", project_directory)
    shutil.copytree(DOCS_DIRECTORY, project_directory / "docs")


def build_site(project_directory):
    command = [sys.executable, "-m", "zensical", "build"]
    return subprocess.run(command, cwd=project_directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def get_page_url(page_path):
    return f"{page_path.with_suffix('').as_posix()}/".removesuffix("index/")


def read_html(site_directory, page_path):
    return (site_directory / get_page_url(page_path) / "index.html").read_text()


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    project_directory = tmp_path_factory.mktemp("docs_project")
    copy_sources(project_directory)
    result = build_site(project_directory)
    assert result.returncode == 0, result.stdout
    return project_directory / "site"


def test_the_search_index_covers_every_page(site_directory):
    search_index = json.loads((site_directory / "search.json").read_text())
    indexed_urls = {item["location"].partition("#")[0] for item in search_index["items"] if item["text"]}
    assert indexed_urls == {get_page_url(page_path) for page_path in PAGE_PATHS}


def test_heading_anchors_equal_those_of_github(site_directory):
    for page_path in PAGE_PATHS:
        prose = re.sub(r"^```.*?^```", "", (DOCS_DIRECTORY / page_path).read_text(), flags=re.MULTILINE | re.DOTALL)
        headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
        expected_anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert re.findall(r'<h\d id="(.*?)"', read_html(site_directory, page_path)) == expected_anchors, page_path


def test_every_mermaid_block_is_marked_up_as_a_diagram(site_directory):
    block_counts = {path: (DOCS_DIRECTORY / path).read_text().count("\n```mermaid\n") for path in PAGE_PATHS}
    assert any(block_counts.values())
    assert {path: read_html(site_directory, path).count('class="mermaid"') for path in PAGE_PATHS} == block_counts


def test_no_page_loads_web_fonts(site_directory):
    assert [path for path in PAGE_PATHS if re.search(r"fonts\.g|@font-face", read_html(site_directory, path))] == []


@pytest.mark.parametrize(
    ("link_target", "expected_warning"),
    [("missing.md", "page does not exist"), ("reference/cli.md#missing", "anchor does not exist")],
)
def test_a_broken_link_fails_the_build(link_target, expected_warning, tmp_path):
    copy_sources(tmp_path)
    (tmp_path / "docs/index.md").write_text(f"# Home\n\n[Broken link]({link_target})\n")
    result = build_site(tmp_path)
    assert result.returncode != 0
    assert expected_warning in result.stdout

"""The pages, headings and tests that the docs refer to exist."""

import re

import pytest

from tests.support.docs import DOCUMENTATION_PAGES
from tests.support.paths import REPOSITORY_ROOT

LINKING_PAGES = DOCUMENTATION_PAGES | {"CONTRIBUTING.md": REPOSITORY_ROOT / "CONTRIBUTING.md"}


@pytest.mark.parametrize("name", LINKING_PAGES)
def test_every_relative_link_resolves_to_a_file_and_heading(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", LINKING_PAGES[name].read_text()):
        target = LINKING_PAGES[name].parent / path if path else LINKING_PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [
        name
        for name in DOCUMENTATION_PAGES
        if name != "README.md" and f"({name})" not in DOCUMENTATION_PAGES["README.md"].read_text()
    ] == []


def test_every_test_that_the_guarantees_cite_exists():
    cited_names = set(re.findall(r"`(test_\w+)`", DOCUMENTATION_PAGES["docs/reference/guarantees.md"].read_text()))
    source = "\n".join(file.read_text() for file in (REPOSITORY_ROOT / "tests").rglob("test_*.py"))
    assert cited_names
    assert cited_names - set(re.findall(r"^ *(?:async )?def (test_\w+)\(", source, re.MULTILINE)) == set()


def test_no_link_in_the_site_leaves_the_docs_directory():
    """The site contains only docs/, and Zensical's strict mode validates only links to Markdown pages."""
    docs_directory = REPOSITORY_ROOT / "docs"
    outside_links = [
        f"{name}: {path}"
        for name, page in DOCUMENTATION_PAGES.items()
        if page.is_relative_to(docs_directory)
        for path in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
        if not (page.parent / path).resolve().is_relative_to(docs_directory.resolve())
    ]
    assert outside_links == []

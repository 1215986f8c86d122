"""The site's navigation in zensical.toml matches the pages under docs/."""

import tomllib

from tests.support.paths import REPOSITORY_ROOT

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
GROUP_DIRECTORIES = {
    "Getting started": "getting-started",
    "Guides": "guides",
    "Operations": "operations",
    "Reference": "reference",
}


def read_navigation():
    """Map each top-level title of the navigation to its page, or to the list of pages in its group."""
    config = tomllib.loads((REPOSITORY_ROOT / "zensical.toml").read_text())
    return {title: target for entry in config["project"]["nav"] for title, target in entry.items()}


def test_the_navigation_lists_every_page_once():
    navigation = read_navigation()
    listed_pages = [navigation.pop("Home"), *(page for pages in navigation.values() for page in pages)]
    expected_pages = [page.relative_to(DOCS_DIRECTORY).as_posix() for page in DOCS_DIRECTORY.rglob("*.md")]
    assert sorted(listed_pages) == sorted(expected_pages)


def test_each_navigation_group_lists_the_pages_of_one_directory():
    navigation = read_navigation()
    assert list(navigation) == ["Home", *GROUP_DIRECTORIES]
    for title, directory in GROUP_DIRECTORIES.items():
        assert [page for page in navigation[title] if not page.startswith(f"{directory}/")] == []

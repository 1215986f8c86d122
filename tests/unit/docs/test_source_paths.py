"""Every source path that the contributor documentation names exists."""

import re

import pytest

from tests.support.paths import REPOSITORY_ROOT

# A path may be relative to the repository, to the parent of an import package, or to the compatibility test data.
BASE_DIRECTORIES = [
    REPOSITORY_ROOT / name for name in (".", "contracts", "sdk", "platform", "services", "tools", "tests/compatibility")
]


def extract_paths(text):
    """Return the code spans of `text` that contain a slash or end with a file extension."""
    code_spans = re.findall(r"`([\w./-]+)`", text)
    return {span for span in code_spans if re.search(r"/|\w\.(?:py|sql|md|json|toml|txt|yaml)$", span)}


def test_paths_are_distinguished_from_other_code_spans():
    text = "`sdk/` and `missing.py`, but not `.sql`, `asyncio.wait` or `make check`"
    assert extract_paths(text) == {"sdk/", "missing.py"}


@pytest.mark.parametrize("page", ["docs/reference/architecture.md", "CONTRIBUTING.md"])
def test_every_named_source_path_exists(page):
    paths = extract_paths((REPOSITORY_ROOT / page).read_text())
    assert paths
    assert {path for path in paths if not any((base / path).exists() for base in BASE_DIRECTORIES)} == set()

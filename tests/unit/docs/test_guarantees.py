import re

from tests.support.docs import DOCUMENTATION_PAGES
from tests.support.paths import REPOSITORY_ROOT


def test_every_guarantee_cites_a_test_with_real_processes():
    source = "\n".join(file.read_text() for file in (REPOSITORY_ROOT / "tests/e2e").rglob("test_*.py"))
    e2e_test_names = set(re.findall(r"^ *(?:async )?def (test_\w+)\(", source, re.MULTILINE))
    page = DOCUMENTATION_PAGES["docs/reference/guarantees.md"].read_text()
    sections = dict(re.findall(r"^### (P\d+)\.(.*?)(?=^#|\Z)", page, re.DOTALL | re.MULTILINE))
    assert sections
    assert [name for name, text in sections.items() if not e2e_test_names & set(re.findall(r"test_\w+", text))] == []

import re

from tests.support.paths import REPOSITORY_ROOT

DOCUMENTATION_PAGES = {
    str(page.relative_to(REPOSITORY_ROOT)): page
    for page in [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]
}


def extract_code_files(page):
    """Map file names to contents for the code blocks of `page` whose first line is `# FILE_NAME`."""
    return dict(re.findall(r"^```\w+\n# (\w+\.(?:py|yaml))\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def extract_first_python_block(name):
    """Return the first Python code block of the documentation page `name`."""
    return re.search(r"^```python\n(.*?)^```", DOCUMENTATION_PAGES[name].read_text(), re.DOTALL | re.MULTILINE)[1]

from tests.support.docs import DOCUMENTATION_PAGES, extract_code_files


def test_the_example_has_at_most_thirty_lines():
    assert sum(len(text.splitlines()) for text in extract_code_files(DOCUMENTATION_PAGES["README.md"]).values()) <= 30

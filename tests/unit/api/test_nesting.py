import json

from hypothesis import given, settings
from hypothesis import strategies as st

from recibo_api.parsing.json_limits import find_limit_violation
from recibo_contracts.limits import MAX_NESTING_DEPTH


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text('"\\[]{}a'), min_size=1), st.integers(MAX_NESTING_DEPTH - 1, MAX_NESTING_DEPTH + 2))
def test_nesting_depth_ignores_brackets_and_escapes_in_strings(texts, depth):
    value = 0
    for level in range(depth):
        text = texts[level % len(texts)]
        value = {text: value} if level % 2 else [text, value, text]
    assert (find_limit_violation(json.dumps({"input": value}).encode()) is not None) == (depth > MAX_NESTING_DEPTH)

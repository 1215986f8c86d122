"""A changed call id repeats an effect on replay, and a changed fingerprint leaves executions without a graph."""

import json

import pytest

from tests.compatibility.golden import GOLDEN_FILE, SECTIONS

GOLDEN = json.loads(GOLDEN_FILE.read_text())
# The format 1 schema of a decimal did not enforce `max_digits`, so it was replaced. A schema digest is only the key of
# the stored schema text, which earlier calls keep using: `v1_full.sql` has such a question and such an approval.
REPLACED_ENTRIES = {"schema_digests": {"decimals"}}


@pytest.mark.parametrize("section", GOLDEN)
def test_hashed_identifiers_equal_those_of_format_1(section):
    actual, expected = SECTIONS[section](), GOLDEN[section]
    assert actual.keys() == expected.keys()
    changed = {name: (actual[name], expected[name]) for name in expected if actual[name] != expected[name]}
    assert changed.keys() == REPLACED_ENTRIES.get(section, set()), changed


def test_golden_call_ids_cover_every_kind_of_call_and_every_reserved_name():
    calls = [call.split() for calls in GOLDEN["call_ids"].values() for call in calls]
    assert {call[0] for call in calls} == {"delegation", "effect", "question", "signal", "timer", "record", "child"}
    reserved = {"ask", "sleep", "interrupt", "(model)", "before_step", "after_step", "on_error", "validation"}
    assert {call[1] for call in calls} >= reserved | {"refund"}  # The undo is named after its effect.

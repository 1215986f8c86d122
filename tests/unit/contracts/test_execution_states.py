"""The page on state machines agrees with the execution transition table."""

import re
from pathlib import Path
from typing import get_args

from recibo_contracts.execution_states import TRANSITIONS, ExecutionState, Trigger

PAGE = (Path(__file__).parents[3] / "docs/reference/state-machines.md").read_text()
EXECUTION_SECTION = PAGE.partition("\n## Executions\n")[2].partition("\n## ")[0]


def test_the_execution_diagram_has_exactly_the_transitions_in_the_table():
    edges = re.findall(r"^ +(\S+) --> (\S+): (.+)$", EXECUTION_SECTION, re.MULTILINE)
    actual = {(source, trigger, target) for source, target, label in edges for trigger in label.split(", ")}
    assert actual == {(row.source or "[*]", row.trigger, row.target or "[*]") for row in TRANSITIONS}


def test_every_state_and_trigger_is_described_with_its_statements():
    descriptions = dict(re.findall(r"^\| `(\w+)` \|(.+)$", EXECUTION_SECTION, re.MULTILINE))
    assert descriptions.keys() == {*get_args(ExecutionState), *get_args(Trigger)}
    assert [row for row in TRANSITIONS if f"`{row.statement}`" not in descriptions[row.trigger]] == []

"""A chat client's `edited_action` has an effect's whole input, including the fields that can't be edited."""

from typing import Any

import pytest

from recibo_api.agent_server.interrupts import convert_answer
from recibo_contracts.http import Question


@pytest.mark.parametrize(
    ("arguments", "expected_edits"),
    [
        ({"amount": 5, "account": ["a"]}, {"amount": 5}),
        ({"amount": 5, "account": ["b"]}, {"amount": 5, "account": ["b"]}),
        ({"amount": 9, "unknown": None}, {"amount": 9, "unknown": None}),
    ],
)
def test_only_unchanged_read_only_fields_are_dropped(arguments: dict[str, Any], expected_edits: dict[str, Any]) -> None:
    question = Question.model_construct(
        kind="approval", name="pay", payload={"amount": 9, "account": ["a"]}, editable=("amount",), revision=0
    )
    resume_value = {"decisions": [{"type": "edit", "edited_action": {"name": "pay", "args": arguments}}]}
    assert convert_answer(question, resume_value, is_addressed=True)["edits"] == expected_edits

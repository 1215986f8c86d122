"""The description of two inputs in the message of a stopped fork."""

import pytest
from pydantic import BaseModel

from recibo_contracts.serialization.codec import Codec
from recibo_platform.engine.calls.call_formatting import format_input_difference

RECORDED_INPUT = b'{"account": "PT50", "amount": 5}'


class Payment(BaseModel):
    account: str
    amount: int


@pytest.mark.parametrize(
    ("input_type", "requested_input", "expected_text"),
    [
        (Payment, b'{"account": "PT50", "amount": 6}', " The inputs differ in 'amount'."),
        (Payment, b'{"amount": 6, "account": "DE89"}', " The inputs differ in 'account', 'amount'."),
        (Payment, RECORDED_INPUT, ""),
        (Payment, b"an input that is no longer stored", ""),
        (dict[str, int], b'{"PT50": 6}', ""),
        (str, b'"PT50"', ""),
    ],
)
def test_only_declared_fields_that_differ_are_named(input_type, requested_input, expected_text):
    assert format_input_difference(Codec(input_type, "input"), RECORDED_INPUT, requested_input) == expected_text

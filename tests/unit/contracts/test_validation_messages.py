from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.codec import Codec
from recibo_platform.json_schema.validator import SchemaValidator

Money = Annotated[Decimal, Field(gt=0, le=5000, max_digits=6, decimal_places=2)]


def validate_input(value_type, value):
    return SchemaValidator(Codec(value_type, "It").validation_schema.text).validate_input(value, "It")


@pytest.mark.parametrize(
    ("value_type", "value", "expected_rule"),
    [
        (Money, "80.005", "have at most 2 decimal places"),
        (Money, 80.005, "have at most 2 decimal places"),
        (Money | None, "80.005", "have at most 2 decimal places"),
        (Money, "12,50", "be a decimal such as 12.50"),
        (Money, "5001", "be greater than 0 and at most 5000"),
        (Money, -1, "be greater than 0"),
        (
            Annotated[Decimal, Field(max_digits=4, decimal_places=2)],
            "123",
            "have at most 2 digits before the decimal point",
        ),
        (Annotated[Decimal, Field(max_digits=4)], "123.45", "have at most 4 digits"),
        (int, 1.5, "be a whole number"),
        (int | bool | None, "1", "be a whole number or true or false or null"),
        (Annotated[int, Field(ge=1)] | None, 0, "be at least 1"),
        (int | Annotated[str, Field(max_length=2)], "abc", "have at most 2 characters"),
        (Annotated[list[int], Field(min_length=1)], [], "have at least 1 item"),
        (date, "soon", "be a date such as 2027-01-31"),
    ],
    ids=lambda parameter: str(parameter)[:20],
)
def test_a_message_names_the_violated_rule(value_type, value, expected_rule):
    with pytest.raises(InvalidPayload) as raised:
        validate_input(value_type, value)
    assert str(raised.value) == f"It is not valid: the value must {expected_rule}."


@pytest.mark.parametrize("value", ["80.01", "80.010", 80.01, 80, 1e3])
def test_a_decimal_within_its_digit_limits_is_valid(value):
    assert validate_input(Money, value) == value

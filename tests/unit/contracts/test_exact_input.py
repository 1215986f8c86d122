"""External input keeps its digits, and is rejected if it has a duplicate key or an unknown field."""

import dataclasses
import json
import random
import re
from decimal import Decimal
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import AliasChoices, BaseModel, Field
from pydantic_core import to_json

from recibo import Effect
from recibo.agents._tools import reject_unknown_arguments
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.exact_json import DuplicateKeyError, encode_exactly, parse_json
from recibo_platform.json_schema.validator import SchemaValidator


class Options(BaseModel):
    dry_run: bool = Field(False, validation_alias=AliasChoices("dry_run", "dryRun"))


class Lenient(BaseModel, extra="ignore"):
    name: str = ""


@dataclasses.dataclass
class Address:
    city: str = ""


class Charge(TypedDict):
    kind: Literal["charge"]


class Refund(TypedDict):
    kind: Literal["refund"]
    reason: str


class Order(BaseModel):
    amounts: dict[str, list[Decimal | None]] = {}
    ratio: float = 0
    count: int = 0
    untyped: Any = None
    options: list[Options] = []
    lenient: Lenient | None = None
    address: Address | None = None
    action: Charge | Refund | None = None
    parent: Order | None = None


CODEC = Codec(Order, "The order")
VALIDATOR = SchemaValidator(CODEC.validation_schema.text)


def generate_number(rng):
    whole, fraction = (rng.randrange(10 ** rng.randint(1, 22)) for _ in range(2))
    exponent = rng.choice(["", "", f"e{rng.randint(-30, 30)}", f"E-{rng.randint(300, 400)}"])
    return f"{rng.choice(['', '-'])}{whole}.{fraction}{exponent}"


def test_generated_numbers_reach_a_decimal_exactly_and_a_float_as_the_nearest_double():
    rng = random.Random(15)
    for _ in range(300):
        number = generate_number(rng)
        text = f'{{"parent": {{"amounts": {{"a": [null, {number}]}}}}, "ratio": {number}, "untyped": [{number}]}}'
        expected = Order(
            parent=Order(amounts={"a": [None, Decimal(number)]}), ratio=float(number), untyped=[float(number)]
        )
        value = parse_json(text)
        assert CODEC.decode(to_json(VALIDATOR.validate_input(value, "The order"))) == expected
        assert CODEC.decode(encode_exactly(value, to_json)) == expected, number
        assert CODEC.decode_reply(text) == CODEC.decode_value(value) == expected


def test_a_long_number_is_an_integer_only_if_it_is_whole():
    validator = SchemaValidator(Codec(list[int], "The counts").validation_schema.text)
    assert validator.validate_input(parse_json("[9007199254740993.0]"), "The counts") == [9007199254740993]
    with pytest.raises(InvalidPayload, match="whole number"):
        validator.validate_input(parse_json("[12345678901234567.89]"), "The counts")


def test_a_duplicate_key_is_rejected_by_name_at_any_depth():
    rng = random.Random(15)
    for number in range(50):
        text = f'{{"k{number}": false, "other": 1, "\\u006b{number}": true}}'
        for _ in range(rng.randrange(6)):
            text = rng.choice(["[0, %s]", '{"a": 1, "b": %s}']) % text
        with pytest.raises(DuplicateKeyError, match=f"'k{number}' appears twice"):
            parse_json(text)
        with pytest.raises(InvalidPayload, match=f"'k{number}' appears twice"):
            Codec(Any, "The reply").decode_reply(text)


@pytest.mark.parametrize(
    ("value", "field"),
    [
        ({"dryrun": True}, "dryrun"),
        ({"options": [{}, {"dryrun": True}]}, "dryrun"),
        ({"parent": {"address": {"town": "Faro"}}}, "town"),
        ({"action": {"kind": "charge", "reason": "late"}}, "reason"),
    ],
)
def test_an_unknown_field_is_rejected_in_new_input_only(value, field):
    with pytest.raises(InvalidPayload, match=field):
        VALIDATOR.validate_input(value, "The order")
    with pytest.raises(InvalidPayload, match=field):
        reject_unknown_arguments(Effect("order", Order, str), {"input": value})
    VALIDATOR.validate_output(value, "A worker's output")
    assert isinstance(CODEC.decode(json.dumps(value)), Order)


def test_aliases_mappings_and_models_that_set_extra_accept_their_keys():
    value = {"options": [{"dryRun": True}], "lenient": {"other": 1}, "amounts": {"x": []}, "untyped": {"y": 1}}
    assert VALIDATOR.validate_input(value, "The order") is value
    CODEC.reject_unknown_fields(value)
    assert CODEC.decode_value(value).options[0].dry_run


@pytest.mark.parametrize("schema", [{"type": "text"}, {"$ref": "#/$defs/Missing"}, {"pattern": "("}, {"required": 1}])
def test_a_schema_that_does_not_compile_rejects_every_value(schema):
    validator = SchemaValidator(json.dumps(schema))
    for validate in (validator.validate_output, validator.validate_input):
        with pytest.raises(InvalidPayload, match="JSON Schema doesn't compile"):
            validate("text", "The input")


def test_a_type_with_python_patterns_is_still_validated():
    code = Annotated[str, Field(pattern=re.compile(r"(?#a comment)^a\N{HYPHEN-MINUS}\d\Z"))]

    class Stock(BaseModel):
        pattern: code
        counts: dict[code, int]

    validator = SchemaValidator(Codec(Stock, "The stock").validation_schema.text)
    valid = {"pattern": "a-1", "counts": {"a-2": 3}}
    assert validator.validate_input(valid, "The stock") == valid
    for change in ({"pattern": "b"}, {"counts": {"b": 3}}, {"counts": {"a-2": "many"}}, {"other": 1}):
        with pytest.raises(InvalidPayload, match="is not valid"):
            validator.validate_input(valid | change, "The stock")

"""A payload round-trips unchanged, or is rejected with the path of the invalid field."""

import dataclasses
import enum
import json
import re
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypedDict

import pytest
from pydantic import AnyUrl, BaseModel, ConfigDict, Field, Json, RootModel, SecretStr, computed_field
from pydantic.alias_generators import to_camel
from pydantic_core import from_json

from recibo import Capability, InvalidPayload, LimitExceeded
from recibo_contracts import limits
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.codec import Codec, may_nest_too_deep
from recibo_contracts.serialization.value_identity import compute_identity
from recibo_platform.json_schema.validator import SchemaValidator


class Colour(enum.Enum):
    RED = "red"


class Priced(BaseModel, extra="forbid"):
    cents: int

    @computed_field
    @property
    def euros(self) -> float:
        return self.cents / 100


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")
    merchant_id: str


class Crossed(BaseModel):
    source: str = Field(alias="target")
    target: str = Field(alias="source")


class Embedded(BaseModel):
    document: Json[list[int]]


class Tree(BaseModel):
    children: list[Tree] = []


class Cat(BaseModel):
    kind: Literal["cat"] = Field("cat", alias="Kind")


class Dog(BaseModel):
    kind: Literal["dog"] = Field("dog", alias="Kind")


class Row(TypedDict):
    at: date


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0.0


class Box(BaseModel):
    content: Any = None
    note: str = ""
    tags: set[str] = set()


ROUND_TRIP_CASES = [
    (str, "a\0b 🧾 \u2028"),
    (int, 10**30 + 1),
    (Annotated[int, Field(gt=10**30)], 10**30 + 1),
    (float, 1e300),
    (Annotated[float, Field(multiple_of=0.1)], 0.1 + 0.2),
    (Decimal, Decimal("0.10")),
    (Decimal, Decimal("1E+3")),
    (Decimal, Decimal("0.00000001")),
    (Decimal, Decimal("123456789012345678901234567890.01")),
    (Annotated[Decimal, Field(max_digits=10, decimal_places=2, gt=0)], Decimal("1E+2")),
    (Annotated[str, Field(pattern=r"^\w+$")], "José"),
    (Annotated[bytes, Field(min_length=2)], "é".encode()),
    (datetime, datetime(2027, 1, 1, 12)),
    (datetime, datetime(2027, 1, 1, 12, tzinfo=UTC)),
    (time, time(12, 30)),
    (timedelta, timedelta(days=-400, microseconds=5)),
    (uuid.UUID, uuid.UUID(int=7)),
    (AnyUrl, AnyUrl("https://example.com/a|b")),
    (IPv4Address, IPv4Address("127.0.0.1")),
    (PurePosixPath, PurePosixPath("a/b")),
    (Colour, Colour.RED),
    (dict[Colour, int], {Colour.RED: 1}),
    (dict[int, str], {1: "one"}),
    (dict[Annotated[int, Field(gt=0)], str], {1: "one"}),
    (dict[Literal[1, 2], str], {}),
    (dict[Annotated[str, Field(pattern=r"^\w+$")], int], {"José": 1}),
    (tuple[int, str], (1, "a")),
    (frozenset[int], frozenset({1, 2})),
    (None, None),
    (Priced, Priced(cents=250)),
    (Camel, Camel(merchantId="m")),
    (Crossed, Crossed(source="a", target="b")),
    (Embedded, Embedded(document="[1]")),
    (Tree, Tree(children=[Tree()])),
    (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
    (RootModel[list[int]], RootModel[list[int]]([1])),
    (list[Row], [{"at": date(2027, 1, 1)}]),
    (Point, Point(1.5)),
]


@pytest.mark.parametrize(("value_type", "value"), ROUND_TRIP_CASES, ids=lambda parameter: ascii(parameter)[:30])
def test_a_value_passes_schema_validation_and_round_trips(value_type, value):
    codec = Capability("echo", value_type, value_type).output
    data = codec.encode(codec.validate(value))
    SchemaValidator(codec.serialization_schema.text).validate_output(from_json(data), "It")
    assert (codec.decode(data), str(codec.decode(data))) == (value, str(value))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ({"ratio": float("nan")}, "content.ratio: JSON has no nan"),
        ([1, float("-inf")], "content.1: JSON has no -inf"),
        ({"name": "a\ud800"}, "content.name: text with a lone surrogate"),
        ({"a\ud800": 1}, "content: text with a lone surrogate"),
        ({"token": SecretStr("hunter2")}, "content.token: a secret"),
    ],
)
def test_a_lossy_value_is_rejected_with_its_field_path(content, expected_message):
    with pytest.raises(InvalidPayload, match=expected_message):
        Codec(Box, "It").encode(Box(content=content))


def create_nested_list(depth):
    return json.loads("[" * depth + "]" * depth)


def test_nesting_is_allowed_up_to_the_limit():
    codec = Codec(Any, "It")
    assert codec.decode(codec.encode(create_nested_list(limits.MAX_NESTING_DEPTH))) == create_nested_list(
        limits.MAX_NESTING_DEPTH
    )
    for depth in (limits.MAX_NESTING_DEPTH + 1, 500):
        with pytest.raises(LimitExceeded, match="nested deeper than 64"):
            codec.encode(create_nested_list(depth))


def test_a_cyclic_value_is_rejected():
    cyclic_list = []
    cyclic_list.append(cyclic_list)
    with pytest.raises(LimitExceeded, match="nested deeper"):
        Codec(Any, "It").encode(cyclic_list)


def test_a_validation_error_names_the_field_and_omits_its_value():
    codec = Codec(Priced, "The price")
    for validate in (
        codec.validate,
        lambda value: SchemaValidator(codec.validation_schema.text).validate_output(value, "The price"),
    ):
        with pytest.raises(InvalidPayload, match="The price is not valid: cents") as raised:
            validate({"cents": "4111-1111"})
        assert "4111" not in str(raised.value)


@pytest.mark.parametrize(
    ("value_type", "value", "expected_message"),
    [
        (Annotated[str, Field(pattern=r"^\w+$")], "a b", "does not match"),
        (Annotated[str, Field(pattern=re.compile(r"^(?!test)"))], "tested", "does not match"),
        (Annotated[float, Field(multiple_of=0.1)], 0.25, "not a multiple of 0.1"),
        (Annotated[int, Field(multiple_of=5)], 7, "not a multiple of 5"),
        (datetime, "yesterday", "date-time"),
        (Decimal, "12,50", "decimal"),
        (Annotated[Decimal, Field(decimal_places=2)], "1.234", "at most 2 decimal places"),
        (Annotated[Decimal, Field(max_digits=3)], "1234", "at most 3 digits"),
        (Annotated[Decimal, Field(gt=0)], "-5", "must be greater than 0"),
        (Priced, {"euros": 2}, "cents"),
    ],
    ids=lambda parameter: str(parameter)[:20],
)
def test_schema_validation_rejects_values_that_the_type_rejects(value_type, value, expected_message):
    with pytest.raises(InvalidPayload, match=expected_message):
        SchemaValidator(Codec(value_type, "It").serialization_schema.text).validate_output(value, "It")


def test_equal_inputs_share_an_identity_and_others_do_not():
    assert compute_identity(Box(content={"a": 1, "b": 2.0})) == compute_identity(
        Box(content={"b": 2, "a": 1}, note="", tags=set())
    )
    different = [Box(), Box(content=0), Box(content=False), Box(content="0"), Box(content=[]), Box(note="0")]
    assert len({compute_identity(box) for box in different}) == len(different)


def test_no_separator_makes_two_lists_of_parts_collide():
    lists = [("a:b", "c"), ("a", "b:c"), ("a:b:c",), ("a", "b", "c"), ("1:a1:b1:c",), ("a", "b", "c", "")]
    assert len({hash_parts(*parts) for parts in lists}) == len(lists)


def test_a_non_numeric_string_is_not_also_reported_as_out_of_bounds():
    validator = SchemaValidator(Codec(Annotated[Decimal, Field(gt=0)], "x").validation_schema.text)
    for text, mentions_bounds in (("12,50", False), ("-1", True)):
        with pytest.raises(InvalidPayload) as raised:
            validator.validate_output(text, "The amount")
        assert ("greater than" in str(raised.value)) == mentions_bounds and "number" not in str(raised.value)


def test_a_validation_error_reports_each_invalid_key():
    with pytest.raises(InvalidPayload, match=r"one of.*; .*one of"):
        SchemaValidator(Codec(dict[Literal["a", "b"], int], "x").validation_schema.text).validate_output(
            {"x": 1, "y": 2}, "It"
        )


@pytest.mark.parametrize(("count", "expected_suffix"), [(5, "whole number."), (6, "; and more.")])
def test_a_validation_error_lists_five_errors_and_indicates_more(count, expected_suffix):
    with pytest.raises(InvalidPayload) as raised:
        SchemaValidator(Codec(list[int], "x").validation_schema.text).validate_output(["a"] * count, "It")
    assert str(raised.value).count("whole number") == 5 and str(raised.value).endswith(expected_suffix)


@pytest.mark.parametrize(
    ("array_count", "object_count"), [(0, 0), (64, 0), (65, 0), (0, 65), (32, 32), (33, 32), (900, 900)]
)
def test_the_nesting_precheck_counts_arrays_and_objects_together(array_count, object_count):
    assert may_nest_too_deep(b"[x" * array_count + b"{y" * object_count) == (array_count + object_count > 64)

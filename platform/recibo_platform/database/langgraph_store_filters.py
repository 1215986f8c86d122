"""The filters of a Store search, evaluated in Python for encrypted items and in SQL for the others.

Both follow LangGraph's `InMemoryStore`: a missing field equals None, a boolean equals 0 or 1, and a range compares
numbers, including those written as text. Where that store raises an error, a range with other text as its bound, such
as an ISO date, compares text by code point, and a value of another type doesn't match.
"""

import operator
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from psycopg import sql
from pydantic_core import to_json, to_jsonable_python

_RANGES = {
    "$gt": (operator.gt, sql.SQL(">")),
    "$gte": (operator.ge, sql.SQL(">=")),
    "$lt": (operator.lt, sql.SQL("<")),
    "$lte": (operator.le, sql.SQL("<=")),
}
# The repetition limits keep a match within the range of PostgreSQL's `numeric`.
_NUMBER = re.compile(r"^ *[-+]?([0-9]{1,255}(\.[0-9]{0,255})?|\.[0-9]{1,255})([eE][-+]?[0-9]{1,3})? *$")

type JsonPath = tuple[int | str, ...]


class FilterCondition(NamedTuple):
    path: JsonPath
    operator: str
    """One of LangGraph's operators, `object`, or `array` with its length as the operand."""
    operand: Any = None


def parse_filter(filter: dict[str, Any]) -> list[FilterCondition]:
    """Return the conditions that an item must all meet. Raises `ValueError` for an invalid filter."""
    return [
        condition for key, value in to_jsonable_python(filter).items() for condition in _parse_conditions((key,), value)
    ]


def _parse_conditions(path: JsonPath, expected: Any) -> Iterator[FilterCondition]:
    if isinstance(expected, dict) and any(key.startswith("$") for key in expected):
        for name, operand in expected.items():
            if name not in (*_RANGES, "$eq", "$ne"):
                raise ValueError(f"Unsupported operator: {name}. Use $eq, $ne, $gt, $gte, $lt or $lte.")
            yield FilterCondition(path, name, _parse_bound(name, operand) if name in _RANGES else operand)
    elif isinstance(expected, dict):
        yield FilterCondition(path, "object")
        for key, member in expected.items():
            yield from _parse_conditions((*path, key), member)
    elif isinstance(expected, list):
        yield FilterCondition(path, "array", len(expected))
        for index, item in enumerate(expected):
            yield from _parse_conditions((*path, index), item)
    else:
        yield FilterCondition(path, "$eq", expected)


def _parse_bound(name: str, operand: Any) -> Decimal | str:
    number = _to_number(operand)
    if number is None and isinstance(operand, str):
        return operand
    if number is None or number.is_nan():
        raise ValueError(f"The operator {name} takes a number or text, not {operand!r}.")
    return number


def _to_number(value: Any) -> Decimal | None:
    if isinstance(value, int) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(value)
    return Decimal(repr(value)) if isinstance(value, float) else None


def matches_conditions(value: dict[str, Any], conditions: list[FilterCondition]) -> bool:
    return all(_matches_condition(_get_member(value, condition.path), condition) for condition in conditions)


def _get_member(value: Any, path: JsonPath) -> Any:
    for key in path:  # An earlier condition has checked the type and the length of each container.
        value = value[key] if isinstance(key, int) else value.get(key)
    return value


def _matches_condition(value: Any, condition: FilterCondition) -> bool:
    _, name, operand = condition
    if name == "object":
        return isinstance(value, dict)
    if name == "array":
        return isinstance(value, list) and len(value) == operand
    if name not in _RANGES:
        return bool(value == operand) == (name == "$eq")
    value = value if isinstance(operand, str) else _to_number(value)
    return isinstance(value, type(operand)) and bool(_RANGES[name][0](value, operand))


def compile_conditions(conditions: list[FilterCondition]) -> sql.Composable:
    """Return a predicate on the column `value`. Its operands are SQL literals."""
    return sql.SQL(" and ").join([_compile_condition(condition) for condition in conditions])


def _compile_condition(condition: FilterCondition) -> sql.Composable:
    path, name, operand = condition
    member = _select_member(path)
    if name == "object":
        return sql.SQL("jsonb_typeof({}) = 'object'").format(member)
    if name == "array":
        template = "case jsonb_typeof({0}) when 'array' then jsonb_array_length({0}) end = {1}"
        return sql.SQL(template).format(member, operand)
    if name not in _RANGES:
        return sql.SQL("({}) is true" if name == "$eq" else "({}) is not true").format(_compile_equality(path, operand))
    if isinstance(operand, str):
        template = """case jsonb_typeof({0}) when 'string' then {0} #>> '{{}}' end collate "C" {1} {2}"""
        return sql.SQL(template).format(member, _RANGES[name][1], operand)
    template = """case
        when jsonb_typeof({0}) = 'boolean' then {0}::boolean::int
        when jsonb_typeof({0}) = 'number' or {0} #>> '{{}}' ~ {3} then ({0} #>> '{{}}')::numeric
    end {1} {2}::numeric"""
    return sql.SQL(template).format(member, _RANGES[name][1], str(operand), _NUMBER.pattern)


def _compile_equality(path: JsonPath, operand: Any) -> sql.Composable:
    member = _select_member(path)
    if isinstance(operand, list):
        predicates = [_compile_condition(FilterCondition(path, "array", len(operand)))]
        return sql.SQL(" and ").join(
            predicates + [_compile_equality((*path, index), item) for index, item in enumerate(operand)]
        )
    if isinstance(operand, dict):
        template = "case jsonb_typeof({0}) when 'object' then {0} ?& {1}::text[] and {0} - {1}::text[] = '{{}}' end"
        predicates = [sql.SQL(template).format(member, list(operand))]
        return sql.SQL(" and ").join(
            predicates + [_compile_equality((*path, key), item) for key, item in operand.items()]
        )
    if operand is None:
        return sql.SQL("coalesce({}, 'null') = 'null'").format(member)
    if isinstance(operand, float) and not Decimal(operand).is_finite():
        return sql.SQL("false")
    equal_values = [bool(operand), int(operand)] if operand in (0, 1) else [operand]
    return sql.SQL("{} in ({})").format(
        member, sql.SQL(", ").join([sql.Literal(to_json(value).decode()) for value in equal_values])
    )


def _select_member(path: JsonPath) -> sql.Composable:
    return sql.SQL("(value -> {})").format(sql.SQL(" -> ").join([sql.Literal(key) for key in path]))

"""Describes the rule that a value violates. No message contains the value, which may be confidential."""

import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

MASK = "the value"
_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
}
_COMPARISONS = {"gt": "greater than", "ge": "at least", "lt": "less than", "le": "at most"}
_BOUND_NAMES = {"exclusiveMinimum": "gt", "minimum": "ge", "exclusiveMaximum": "lt", "maximum": "le"}
_SIZE_RULES = {
    "minLength": ("at least", "character"),
    "maxLength": ("at most", "character"),
    "minItems": ("at least", "item"),
    "maxItems": ("at most", "item"),
    "minProperties": ("at least", "field"),
    "maxProperties": ("at most", "field"),
}
_FORMAT_DESCRIPTIONS = {
    "decimal": "a decimal such as 12.50",
    "date": "a date such as 2027-01-31",
    "time": "a time such as 14:30:00Z",
    "date-time": "a date-time such as 2027-01-31T14:30:00Z",
    "duration": "a duration such as P3DT1H30M",
    "uuid": "a UUID",
}
_DECIMAL_PATTERN_MARKERS = (r"|\.[0-9]+)[eE][+-]?[0-9]+)$", "|0E[+-][1-9][0-9]*")
"""Parts of the patterns with which Pydantic expresses `max_digits` and `decimal_places`, for input and for output."""
_MAX_PROBED_DIGITS = 100


class Cause(NamedTuple):
    error: Any
    """A `jsonschema_rs.ValidationError`."""
    allowed_types: tuple[str, ...] = ()
    """The types of a union's members, if the value has none of them."""

    @property
    def instance_path(self) -> list[str | int]:
        return list(self.error.instance_path)


def find_cause(error: Any) -> Cause:
    """Return `error` or, for a union, the deepest error of the members that the sender may have intended."""
    failures = [branch for branch in getattr(error.kind, "context", ()) if branch]
    if not failures:
        return Cause(error, tuple(getattr(error.kind, "types", ())))
    # A member whose discriminator or type does not match was not intended.
    matching_tag_failures = [
        branch for branch in failures if not any(branch_error.schema_path[-1:] == ["const"] for branch_error in branch)
    ]
    causes = [find_cause(branch[0]) for branch in matching_tag_failures or failures]
    if specific := [cause for cause in causes if not cause.allowed_types or cause.instance_path != error.instance_path]:
        return max(specific, key=lambda cause: len(cause.instance_path))
    return Cause(error, tuple(dict.fromkeys(name for cause in causes for name in cause.allowed_types)))


def describe_cause(cause: Cause) -> str:
    kind = cause.error.kind
    if cause.allowed_types:
        return f"{MASK} must be {' or '.join(_TYPE_NAMES.get(name, name) for name in cause.allowed_types)}"
    if kind.name in _BOUND_NAMES:
        return describe_decimal_bounds({_BOUND_NAMES[kind.name]: str(kind.limit).removesuffix(".0")})
    if kind.name in _SIZE_RULES:
        comparison, noun = _SIZE_RULES[kind.name]
        return f"{MASK} must have {comparison} {_format_count(kind.limit, noun)}"
    if kind.name == "format" and kind.format in _FORMAT_DESCRIPTIONS:
        return f"{MASK} must be {_FORMAT_DESCRIPTIONS[kind.format]}"
    return str(cause.error.message)


def describe_decimal_bounds(bounds: Mapping[str, object]) -> str:
    """The keys of `bounds` are the names of Pydantic's constraints, such as `gt`."""
    rules = (f"{_COMPARISONS.get(name, 'a multiple of')} {bound}" for name, bound in bounds.items())
    return f"{MASK} must be {' and '.join(rules)}"


def describe_pattern_mismatch(pattern: str, text: str) -> str:
    if not any(marker in pattern for marker in _DECIMAL_PATTERN_MARKERS):
        return f'{MASK} does not match "{pattern}"'
    try:
        Decimal(text)
    except InvalidOperation:
        return f"{MASK} must be {_FORMAT_DESCRIPTIONS['decimal']}"
    whole_digits, _, fraction_digits = text.lstrip("+-0").partition(".")
    decimal_places = len(fraction_digits.rstrip("0"))
    if decimal_places > (limit := _find_digit_limit(pattern, "0.")):
        return f"{MASK} must have at most {_format_count(limit, 'decimal place')}"
    if len(whole_digits) > (limit := _find_digit_limit(pattern, "")):
        return f"{MASK} must have at most {_format_count(limit, 'digit')} before the decimal point"
    if len(whole_digits) + decimal_places > limit:
        return f"{MASK} must have at most {_format_count(limit, 'digit')}"
    return f"{MASK} must be {_FORMAT_DESCRIPTIONS['decimal']}"


def _find_digit_limit(pattern: str, prefix: str) -> int:
    """Return how many digits `pattern` allows after `prefix`. A stored schema has its limits only as that pattern."""
    counts = (count for count in range(_MAX_PROBED_DIGITS) if not re.match(pattern, prefix + "1" * (count + 1)))
    return next(counts, _MAX_PROBED_DIGITS)


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"

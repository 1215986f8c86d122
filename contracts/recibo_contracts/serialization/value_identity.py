"""Computes the identity of a value: a digest that equal values share in any process, and different values do not."""

import dataclasses
import functools
import json
import math
import re
from annotationlib import Format, ForwardRef
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Final, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import from_json, to_jsonable_python

from recibo_contracts import limits
from recibo_contracts.ids import hash_parts
from recibo_contracts.serialization.codec import get_members
from recibo_contracts.serialization.type_hints import get_field_types, resolve_alias

_NUMBER_TYPES = (int, float, Decimal)
_MAX_INTEGER_DIGITS = 400
"""A larger `Decimal`, such as `1E+999999`, is not expanded to an `int`. Every `float` is smaller."""
_GENERATED_ID = re.compile(r"lc_(run--?)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(-\d+)?")
"""The random id that LangChain gives a message or a content block that has none."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class ValueIdentity(NamedTuple):
    digest: str
    format_1_digest: str
    """The digest under which format 1 stored the value. For most values it equals `digest`."""


def compute_identity(value: Any, encoded_json: bytes = b"null") -> ValueIdentity:
    """Return the identity of `value`, whose JSON is `encoded_json`.

    Keys and sets are sorted, numbers are compared by value, and aware datetimes by instant. A field that has its
    default is omitted, so that a contract can gain an optional field while executions wait. `encoded_json` is used
    only if `value` has a part that cannot be serialized without its contract.
    """
    canonicalizer = _Canonicalizer(is_format_1=False)
    digest = canonicalizer.compute_digest(value, encoded_json)
    if not canonicalizer.differs_from_format_1:
        return ValueIdentity(digest, digest)
    return ValueIdentity(digest, _Canonicalizer(is_format_1=True).compute_digest(value, encoded_json))


@dataclasses.dataclass(slots=True)
class _Canonicalizer:
    """One traversal of one value. The output for `is_format_1` is stored in databases, so it must never change."""

    is_format_1: bool
    differs_from_format_1: bool = False
    has_set: bool = False
    has_opaque_part: bool = False

    def use_new_rule(self) -> bool:
        """Return whether to apply a rule that format 1 lacked. Call it only where the rule changes the output."""
        self.differs_from_format_1 = not self.is_format_1
        return self.differs_from_format_1

    def compute_digest(self, value: Any, encoded_json: bytes) -> str:
        text = json.dumps(self.canonicalize(value, 0))
        if not self.has_opaque_part:
            return hash_parts(text)
        return hash_parts(text, json.dumps(_sort_document(from_json(encoded_json), sort_lists=self.has_set)))

    def canonicalize(self, value: Any, depth: int) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if type(value) is float:
            return int(value) if value.is_integer() else value
        parts = get_members(value) if depth <= limits.MAX_NESTING_DEPTH else None
        if parts is None:
            return self._canonicalize_leaf(value)
        if isinstance(value, BaseModel):
            parts = self._omit_defaults(type(value), value.__pydantic_fields__, parts)
        elif dataclasses.is_dataclass(value):
            parts = self._omit_defaults(type(value), value.__dataclass_fields__, parts)
        elif not isinstance(value, Mapping):
            items = [self.canonicalize(part, depth + 1) for _, part in parts]
            if not isinstance(value, (set, frozenset)):
                return items
            self.has_set = True
            return sorted(items, key=json.dumps)
        members = {key: self.canonicalize(part, depth + 1) for key, part in parts}
        if "id" in members and "content" in members and members.get("type", "remove") != "remove":
            self._omit_generated_ids(members)
        if all(type(key) is str for key in members):
            return {key: members[key] for key in sorted(members)}
        return sorted(([self.canonicalize(key, depth + 1), part] for key, part in members.items()), key=json.dumps)

    def _omit_generated_ids(self, message: dict[Any, Any]) -> None:
        """Remove generated ids, which differ on replay. A `RemoveMessage` is exempt: its id names another message."""
        blocks = message["content"] if type(message["content"]) is list else ()
        for part in (message, *blocks):
            message_id = part.get("id") if type(part) is dict else None
            if type(message_id) is str and _GENERATED_ID.fullmatch(message_id) and self.use_new_rule():
                del part["id"]

    def _omit_defaults(self, cls: type, fields: Mapping[str, Any], parts: Any) -> list[tuple[str, Any]]:
        return [
            (name, part)
            for name, part in parts
            if name not in fields or not self._can_omit(cls, name, fields[name], part)
        ]

    def _can_omit(self, cls: type, name: str, field: Any, value: Any) -> bool:
        factory = field.default_factory
        default = factory() if factory in (list, dict, set, tuple, frozenset) else field.default
        if type(value) is not type(default):
            are_numbers = type(value) in _NUMBER_TYPES and type(default) in _NUMBER_TYPES
            return are_numbers and value == default and self.use_new_rule()
        if (value == default) is not True:
            return False
        # The tag of a union's member always has its default, and may be all that distinguishes a charge from a refund.
        hint = field.type if isinstance(field, dataclasses.Field) else field.annotation
        if isinstance(hint, ForwardRef):  # The name was defined after the dataclass.
            hint = hint.evaluate(format=Format.FORWARDREF)
        if _is_single_literal(hint):
            return False
        return not (name in _find_tag_fields(cls) and self.use_new_rule())

    def _canonicalize_leaf(self, value: Any) -> Any:
        if isinstance(value, Decimal) and value.is_finite() and self.use_new_rule():
            return _canonicalize_decimal(value)
        if isinstance(value, datetime) and value.utcoffset() is not None and self.use_new_rule():
            return _add_type_tag("instant", (value - _EPOCH) // timedelta(microseconds=1))
        # Reading an iterator would consume it, and a container reaches this point only beyond the nesting limit.
        if isinstance(value, Iterator) or get_members(value) is not None:
            return self._mark_opaque(value)
        return to_jsonable_python(value, bytes_mode="hex", fallback=self._mark_opaque)

    def _mark_opaque(self, value: Any) -> str:
        self.has_opaque_part = True
        return type(value).__qualname__


def _canonicalize_decimal(value: Decimal) -> Any:
    """Return the `int` or `float` that equals `value`, if any. `Decimal.normalize` would round to 28 digits."""
    if not value:
        return 0
    if value.adjusted() < _MAX_INTEGER_DIGITS and value == value.to_integral_value():
        return int(value)
    if Decimal.from_float(float(value)) == value:
        return float(value)
    sign, digits, _ = value.as_tuple()
    return _add_type_tag("decimal", sign, "".join(map(str, digits)).rstrip("0"), value.adjusted())


def _add_type_tag(type_name: str, *parts: str | int) -> list[Any]:
    """No payload can contain NaN, so the result differs from the canonical form of every string and list."""
    return [math.nan, type_name, *parts]


def _is_single_literal(hint: Any) -> bool:
    return get_origin(hint) is Literal and len(get_args(hint)) == 1


@functools.lru_cache(maxsize=1024)
def _find_tag_fields(cls: type) -> frozenset[str]:
    """Return the fields of `cls` whose type has one value, also if declared through an alias or a qualifier."""
    return frozenset(name for name, hint in get_field_types(cls).items() if _is_single_literal(_unwrap_hint(hint)))


def _unwrap_hint(hint: Any) -> Any:
    hint = resolve_alias(hint)
    return _unwrap_hint(get_args(hint)[0]) if get_origin(hint) in (Annotated, Final) else hint


def _sort_document(document: Any, sort_lists: bool) -> Any:
    """Sort keys, and lists if `sort_lists`: a set is encoded as a list whose order differs between processes."""
    if isinstance(document, dict):
        return {key: _sort_document(document[key], sort_lists) for key in sorted(document)}
    if isinstance(document, list):
        items = [_sort_document(item, sort_lists) for item in document]
        return sorted(items, key=json.dumps) if sort_lists else items
    return document

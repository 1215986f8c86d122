"""Preserves the fields of a stored receipt that a newer release wrote and this release does not declare.

The fields are kept beside the receipt, never on the objects in it, so no response or message can include them.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from recibo_contracts.calls.models import CallPolicy, Receipt

type JsonPath = tuple[str | int, ...]

_UNKNOWN_FIELD_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")


@dataclass(frozen=True, slots=True)
class UnknownField:
    owner: object
    """The object in the receipt whose JSON had the field."""
    owner_path: JsonPath
    name: str
    value: Any

    def belongs_to(self, candidate: object, path: JsonPath) -> bool:
        """Return whether `candidate`, which is now at `path`, is the object that had this field."""
        if not path or isinstance(candidate, CallPolicy):  # These are updated by copying, and never change position.
            return path == self.owner_path
        if isinstance(candidate, BaseModel) and not any(isinstance(step, int) for step in path):
            return path == self.owner_path and candidate == self.owner
        return candidate is self.owner  # The index of an attempt or a vote changes when an earlier one is removed.


@dataclass(slots=True)
class ExtendedReceipt(Receipt):
    """A receipt that was stored with unknown fields."""

    unknown_fields: Sequence[UnknownField] = dataclasses.field(default=(), repr=False)


def attach_unknown_fields(receipt: Receipt, errors: list[ErrorDetails]) -> ExtendedReceipt:
    """Return `receipt` with the fields that validation with `extra="forbid"` reported in `errors`."""
    objects = dict(_iterate_objects(receipt))
    unknown_fields = [
        UnknownField(objects[error["loc"][:-1]], error["loc"][:-1], str(error["loc"][-1]), error["input"])
        for error in errors
        if error["type"] in _UNKNOWN_FIELD_ERRORS
    ]
    known_fields = {field.name: getattr(receipt, field.name) for field in dataclasses.fields(Receipt)}
    return ExtendedReceipt(**known_fields, unknown_fields=unknown_fields)


def restore_unknown_fields(receipt: ExtendedReceipt, document: dict[str, Any]) -> None:
    """Add each unknown field to `document`, the JSON of `receipt`, unless its owner was removed or replaced."""
    for path, candidate in _iterate_objects(receipt):
        target: Any = document
        for step in path:
            target = target[step]
        target.update(
            {field.name: field.value for field in receipt.unknown_fields if field.belongs_to(candidate, path)}
        )


def _iterate_objects(value: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, object]]:
    """Yield every dataclass and model in `value`, with its path."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _iterate_objects(item, (*path, index))
    elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        yield path, value
        cls: Any = Receipt if isinstance(value, Receipt) else type(value)
        for name, stored_key in _get_stored_keys(cls).items():
            yield from _iterate_objects(getattr(value, name), (*path, stored_key))


@functools.cache
def _get_stored_keys(cls: Any) -> dict[str, str]:
    """Return the JSON key of each field of a dataclass or a model, by field name."""
    if issubclass(cls, BaseModel):
        return {name: field.alias or name for name, field in cls.model_fields.items()}
    return {
        field.name: FieldInfo.from_annotation(field.type).alias or field.name
        for field in cls.__dataclass_fields__.values()
    }

"""Decodes checkpoint values to JSON without importing user classes. A model or a dataclass becomes its fields."""

import datetime
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ormsgpack

from recibo_contracts.errors import InvalidPayload, describe_error
from recibo_contracts.serialization.state_encoding import format_key, to_json_form

# The extension types of LangGraph's MessagePack.
(
    _EXT_SINGLE_ARGUMENT,
    _EXT_POSITIONAL_ARGUMENTS,
    _EXT_KEYWORD_ARGUMENTS,
    _EXT_PYDANTIC_MODEL,
    _EXT_NUMPY_ARRAY,
    _EXT_DELTA_SNAPSHOT,
) = 0, 1, 2, 5, 6, 7


def _build_dict(pairs: list[list[Any]]) -> dict[Any, Any]:
    return {format_key(key): value for key, value in pairs}


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    **{f"datetime.{name}": getattr(datetime, name) for name in ("date", "time", "datetime", "timedelta", "timezone")},
    **dict.fromkeys(("pathlib.PosixPath", "pathlib._local.PosixPath"), pathlib.PurePosixPath),
    **dict.fromkeys(("builtins.dict", "collections.OrderedDict"), _build_dict),
    "collections.defaultdict": lambda _factory, values: values,
    "builtins.int": int,
    "uuid.UUID": uuid.UUID,
    "zoneinfo.ZoneInfo": zoneinfo.ZoneInfo,
}


def decode_checkpoint_value(blob: bytes) -> Any:
    try:
        return to_json_form(_unpack(blob), str)
    except ValueError as error:
        raise InvalidPayload(f"A checkpoint can't be read: {describe_error(error)}") from None


class CheckpointDecoder:
    """Decodes each distinct object once, because consecutive checkpoints have the same messages. Results share them."""

    def __init__(self) -> None:
        self._objects: dict[bytes, Any] = {}

    def decode_value(self, blob: bytes) -> Any:
        """Return what `decode_checkpoint_value` returns."""
        try:
            return self._convert_unpacked(blob)
        except ValueError as error:
            raise InvalidPayload(f"A checkpoint can't be read: {describe_error(error)}") from None

    def _convert_unpacked(self, data: bytes) -> Any:
        value = ormsgpack.unpackb(data, ext_hook=self._decode_object, option=ormsgpack.OPT_NON_STR_KEYS)
        if type(value) is list and all(type(item) is _Converted for item in value):
            return [item.value for item in value]
        return value.value if type(value) is _Converted else to_json_form(_unpack(data), str)

    def _decode_object(self, code: int, data: bytes) -> _Converted:
        if code == _EXT_DELTA_SNAPSHOT:
            return _Converted(self._convert_unpacked(data))
        if code != _EXT_PYDANTIC_MODEL:
            return _Converted(to_json_form(_decode_extension(code, data), str))
        if (converted := self._objects.get(data)) is None:
            converted = self._objects[data] = _Converted(_convert_fields(_decode_extension(code, data)))
        return converted


def _convert_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON form of a model's fields. Most fields of a message are text or empty, and need no conversion."""
    return {
        name: value
        if value is None or type(value) is str or (type(value) in (dict, list) and not value)
        else to_json_form(value, str)
        for name, value in fields.items()
    }


@dataclass(slots=True, eq=False)
class _Converted:
    """An extension's value in its JSON form."""

    value: Any


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_decode_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _decode_array(dtype: str, shape: list[int], order: Any, buffer: bytes) -> Any:
    try:
        import numpy
    except ImportError:  # The workspace's packages need not be installed where the API runs.
        return "<ndarray>"
    return numpy.frombuffer(buffer, dtype).reshape(shape, order=order)


def _decode_extension(code: int, data: bytes) -> Any:
    if code == _EXT_DELTA_SNAPSHOT:
        return _unpack(data)
    if code == _EXT_NUMPY_ARRAY:
        return _decode_array(*_unpack(data))
    if code not in (_EXT_SINGLE_ARGUMENT, _EXT_POSITIONAL_ARGUMENTS, _EXT_KEYWORD_ARGUMENTS, _EXT_PYDANTIC_MODEL):
        return "<unknown>"
    module, name, values, *_ = _unpack(data)
    constructor = _CONSTRUCTORS.get(f"{module}.{name}")
    if code == _EXT_POSITIONAL_ARGUMENTS:  # A collection or a value stored as text decodes to its first argument.
        return constructor(*values) if constructor else next(iter(values), None)
    if constructor is None:
        return values
    return constructor(values) if code == _EXT_SINGLE_ARGUMENT else constructor(**values)

"""Encodes a graph's state, which may contain values that JSON cannot represent. See docs/guides/flows.md."""

import base64
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Mapping
from datetime import tzinfo
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from recibo_contracts import limits
from recibo_contracts.errors import InvalidPayload, LimitExceeded, describe_error
from recibo_contracts.serialization.codec import BASE64_KEY, Codec, reject_lossy_value

_STATE_CODEC: Codec[Any] = Codec(Any, "The state")


def encode_state(value: Any, codec: Codec[Any] = _STATE_CODEC) -> bytes:
    """Encode a value that a checkpoint can hold. Only a size or nesting limit, or a secret, raises an error."""
    try:
        return codec.encode(value)
    except LimitExceeded:
        raise
    except InvalidPayload:
        return codec.encode(to_json_form(value))


def to_json_form(value: Any, describe_unknown: Callable[[Any], str] | None = None, depth: int = 0) -> Any:
    """Return `value` with a substitute for each member that JSON cannot represent.

    An object of an unknown type becomes `describe_unknown(object)`, or by default the name of its type.
    """

    def convert(member: Any) -> Any:
        return to_json_form(member, describe_unknown, depth + 1)

    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else to_json(float(value)).decode()
    if depth > 2 * limits.MAX_NESTING_DEPTH:
        raise LimitExceeded(f"The state is nested deeper than {limits.MAX_NESTING_DEPTH} levels, or contains itself.")
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {BASE64_KEY: base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {format_key(key): convert(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [convert(item) for item in value]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return convert(value.tolist())
    if isinstance(value, BaseException):
        return describe_error(value)
    if isinstance(value, tzinfo):
        return str(value)
    try:
        reject_lossy_value(value, "The state")
        return to_jsonable_python(value, by_alias=False, round_trip=True)
    except PydanticSerializationError, ValueError:
        if (fields := _get_fields(value)) is not None:
            return convert(fields)
    return describe_unknown(value) if describe_unknown else f"<{type(value).__qualname__}>"


def _get_fields(value: Any) -> Any:
    if isinstance(value, BaseModel):
        try:
            return value.model_dump(by_alias=False, round_trip=True, warnings=False)
        except PydanticSerializationError, TypeError:  # A set of models has no Python dump.
            return {name: getattr(value, name) for name, field in type(value).model_fields.items() if not field.exclude}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def format_key(key: Any) -> str:
    """Return the JSON object key that represents the dict key `key`."""
    json_key = to_json_form(key, str)
    if isinstance(json_key, list):
        return ",".join(map(format_key, json_key))
    return json_key if isinstance(json_key, str) else to_json(json_key).decode()

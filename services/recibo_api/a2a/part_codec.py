"""Converts between JSON values and A2A parts.

The SDK stores data in protobuf, whose numbers are doubles and whose nesting depth is bounded.
"""

import base64
import json
import re
from collections.abc import Iterable
from typing import Any

from a2a.helpers import new_data_part
from a2a.types import Part
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict
from pydantic_core import to_json

from recibo._internal.protobuf_numbers import is_exactly_representable, normalize_protobuf_json
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import generate_token
from recibo_contracts.serialization.exact_json import encode_exactly, has_rounded_float, parse_json

JSON_MEDIA_TYPE = "application/json"
TEXT_MEDIA_TYPE = "text/plain"
_MAX_PROTOBUF_DEPTH = 24
_MIN_BYPASS_BYTES = 4096
"""From this size, data bypasses protobuf, whose conversions run in Python and take about a second for each MB."""
_EXACT_JSON_KEY = "$recibo_json"
"""The only key of a data part that `wrap_request_data` has replaced with its JSON text."""
_PLACEHOLDER_KEY = generate_token()
"""The only key of a data part that `encode_part` has replaced with its JSON in base64. No payload can contain it."""
_PLACEHOLDER_PATTERN = re.compile(rb'\{"%b": ?"([^"]*)"\}' % re.escape(_PLACEHOLDER_KEY).encode())


def wrap_request_data(rpc_request: Any, body_size: int) -> None:
    """Replace each data part that is large, or that protobuf would round, with JSON text for `decode_parts`."""
    match rpc_request:
        case {"method": str(method), "params": {"message": {"parts": list(parts)}}}:
            for part in parts:
                match part:
                    # A2A 0.3, whose methods have a slash, allows only objects. The SDK nests other data in `value`.
                    case {"data": {"value": value} as data, "metadata": {"data_part_compat": True}} if "/" in method:
                        data["value"] = _wrap_data(value, body_size)
                    case {"data": data}:
                        part["data"] = _wrap_data(data, body_size)


def _wrap_data(data: Any, body_size: int) -> Any:
    if has_rounded_float(data):
        return {_EXACT_JSON_KEY: encode_exactly(data, lambda value: json.dumps(value).encode()).decode()}
    if body_size >= _MIN_BYPASS_BYTES and isinstance(data, dict) and is_protobuf_safe(data):
        return {_EXACT_JSON_KEY: json.dumps(normalize_protobuf_json(data))}
    return data


def encode_part(value: Any) -> Part:
    """Return `value` as a part. A value that protobuf would alter becomes JSON text, so no approver sees it rounded.

    A large object becomes a placeholder, so every response must pass through `expand_placeholders`.
    """
    if isinstance(value, str):
        return Part(text=value)
    if value is None or not is_protobuf_safe(value):
        return Part(text=to_json(value).decode(), media_type=JSON_MEDIA_TYPE)
    # The JSON is ASCII, because some clients of server-sent events split lines at Unicode's separators.
    if isinstance(value, dict) and len(text := json.dumps(value, separators=(",", ":"))) >= _MIN_BYPASS_BYTES:
        return new_data_part({_PLACEHOLDER_KEY: base64.b64encode(text.encode()).decode()})
    return new_data_part(value)


def expand_placeholders(response_body: bytes) -> bytes:
    return _PLACEHOLDER_PATTERN.sub(lambda match: base64.b64decode(match[1]), response_body)


def decode_parts(parts: Iterable[Part]) -> tuple[str | None, list[Any]]:
    """Return a message's text and the values of its data parts."""
    texts, data = [], []
    for part in parts:
        if part.HasField("data"):
            data.append(_decode_data_part(part))
        elif not part.HasField("text"):
            raise ContentTypeNotSupportedError(
                "Only text and data parts are supported. Pass a file's URL in the input."
            )
        elif part.media_type == JSON_MEDIA_TYPE:
            try:
                data.append(parse_json(part.text))
            except (ValueError, RecursionError) as error:
                raise InvalidPayload(f"A part of type {JSON_MEDIA_TYPE} is not JSON: {error}") from None
        else:
            texts.append(part.text)
    return "\n".join(texts) if texts else None, data


def is_protobuf_safe(value: Any) -> bool:
    return is_exactly_representable(value, _MAX_PROTOBUF_DEPTH)


def _decode_data_part(part: Part) -> Any:
    try:
        value = normalize_protobuf_json(MessageToDict(part.data))
        if isinstance(value, dict) and isinstance(value.get(_EXACT_JSON_KEY), str) and len(value) == 1:
            return parse_json(value[_EXACT_JSON_KEY])
    except ValueError, RecursionError:
        raise InvalidPayload("A data part contains NaN or an infinity, which JSON cannot represent.") from None
    if not is_exactly_representable(value):
        raise InvalidPayload(
            "A data part contains a number of 2^53 or more, which A2A rounds. Send the JSON as text, of type "
            f"{JSON_MEDIA_TYPE}."
        )
    return value

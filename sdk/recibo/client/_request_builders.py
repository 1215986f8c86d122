"""Builds and validates the paths, headers and bodies of the client's requests."""

import functools
import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pydantic import ValidationError
from pydantic_core import to_json

from recibo.client._transport import ApiRequest
from recibo_contracts import http
from recibo_contracts.durations import Duration, parse_duration
from recibo_contracts.errors import InvalidPayload, UsageError, describe_error
from recibo_contracts.ids import generate_token
lazy from recibo_contracts.serialization.codec import Codec
lazy from recibo_contracts.serialization.exact_json import encode_exactly, parse_json

MAX_WAIT_SECONDS = 300


def build_api_path(*parts: str) -> str:
    if "" in parts:
        raise UsageError(f"Cannot build the request path from {parts!r}: an id or a name is empty.")
    for part in parts:
        if not isinstance(part, str):
            raise UsageError(f"Pass an id or a name as text, not a {type(part).__name__}.")
    # Dots are escaped too, because a '..' segment would select another route.
    return "/v1/" + "/".join(quote(part, safe="", errors="replace").replace(".", "%2E") for part in parts)


def build_start_request(
    path: str, body: bytes, key: str | None, wait: Duration, traceparent: str | None = None
) -> ApiRequest:
    return ApiRequest(
        "POST",
        path,
        headers={**build_idempotency_header(key), "traceparent": traceparent},
        body=body,
        wait_seconds=clamp_wait_seconds(wait),
    )


def encode_body(
    model: type[http.Body],
    fields: dict[str, Any],
    payload_field: str | None = None,
    payload: Any = None,
    by_alias: bool = True,
) -> bytes:
    """Validate `fields` against `model`, and return them as JSON with `payload` under the key `payload_field`.

    `payload` is the user's value. It is encoded separately, so that a part that JSON would alter raises an
    `InvalidPayload` that names its field.
    """
    try:
        validated_body = model.model_validate(fields | ({payload_field: None} if payload_field else {}))
    except ValidationError as error:
        raise InvalidPayload(f"The request is not valid: {describe_error(error)}") from None
    encoded_fields = {name: encode_exactly(getattr(validated_body, name), to_json) for name in fields}
    if payload_field:
        encode = functools.partial(Codec[Any](Any, f"The {payload_field}").encode, by_alias=by_alias)
        encoded_fields[payload_field] = encode_exactly(payload, encode)
    return b"{%b}" % b",".join(b'"%b":%b' % (name.encode(), data) for name, data in encoded_fields.items())


def _convert_to_json_value(value: Any, description: str) -> Any:
    data = encode_exactly(value, Codec[Any](Any, description).encode)
    try:
        return parse_json(data)
    except ValueError as error:  # Distinct keys such as 1 and "1" are duplicates in JSON.
        raise InvalidPayload(f"{description} is not valid: {error}") from None


def encode_fork_body(fields: dict[str, Any], input: Any, state: Mapping[str, Any] | None) -> bytes:
    if state:
        fields = fields | {"state": _convert_to_json_value(dict(state), "The state")}
    return encode_body(http.Fork, fields, None if input is None else "input", input)


def encode_start_body(fields: dict[str, Any], input: Any, context: Any) -> bytes:
    if context is not None:
        fields = fields | {"context": _convert_to_json_value(context, "The context")}
    return encode_body(http.Start, fields, "input", input)


def build_idempotency_header(key: str | None) -> dict[str, str]:
    if key is not None and not (
        isinstance(key, str) and key and key.isascii() and key.isprintable() and key == key.strip()
    ):
        raise UsageError(f"An idempotency key is printable ASCII text with no space at either end, not {key!r}.")
    return {"Idempotency-Key": key or generate_token()}


def clamp_wait_seconds(wait: Duration) -> int:
    return min(math.ceil(parse_duration(wait)), MAX_WAIT_SECONDS)

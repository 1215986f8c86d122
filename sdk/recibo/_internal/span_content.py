"""Encodes prompts, responses, and tool arguments and results as span attributes, if the operator has opted in."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

from recibo_contracts.redaction import MASK, list_process_secrets, mask_prefixed_secrets, mask_values
from recibo_contracts.serialization.codec import encode_for_display

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_CONTENT_BYTES = 32_768
"""The maximum size of one attribute's value, in UTF-8."""

_CAPTURE_VALUES = ("true", "span_only", "span_and_event")
_STRING_LIMITS = (30_000, 8_000, 2_000, 500)
_REDACTION_MARGIN = 8_192
"""The characters beyond a string's limit that patterns also search, to find a secret that spans the limit."""
_MASK_RESERVE_BYTES = 1_024
"""Space for masks that are longer than the values that they replace."""
_SECRET_FIELD = re.compile(
    r"(password|passwd|secret|(api|access|secret|private).?key|(access|refresh|auth|api|id|session|^).?token"
    r"|authorization|credentials?)$",
    re.IGNORECASE,
)
_GATEWAY_TOKEN = re.compile(r"(?<=[0-9a-f]{28}-[0-9a-f]{20}\.)(\d{1,9}\.)?[0-9a-f]{40}")


def is_capture_enabled() -> bool:
    return os.environ.get(CAPTURE_VARIABLE, "").lower() in _CAPTURE_VALUES


def parse_json_text(value: Any) -> Any:
    """Return the object or array that the string `value` encodes, or `value` itself if it encodes neither."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value, parse_constant=str)
        except ValueError, RecursionError:
            pass
    return value


def encode_content(value: Any, secrets: Iterable[str] = ()) -> str | None:
    """Return `value` as redacted JSON of at most `MAX_CONTENT_BYTES`, or None if no part of it fits.

    Long strings are truncated first. If `value` is a list, its earliest items are then omitted.

    Args:
        value: The content.
        secrets: Values to mask, in addition to this process's credentials and the fields that are named as secrets.
    """
    try:
        document = json.loads(encode_for_display(value))
        if isinstance(document, list):
            document = _select_latest_items(document)
        if len(_encode_json(_truncate_strings(document, _STRING_LIMITS[-1]))) > MAX_CONTENT_BYTES:
            return None
        document = _redact_value(document, [*secrets, *list_process_secrets()])
        for max_length in _STRING_LIMITS:
            if len(encoded := _encode_json(_truncate_strings(document, max_length))) <= MAX_CONTENT_BYTES:
                return encoded.decode()
    except ValueError, RecursionError:
        pass  # Content that can't be encoded must not fail the traced operation.
    return None


def _redact_value(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        text = mask_values(value, secrets)[: _STRING_LIMITS[0] + _REDACTION_MARGIN]
        return mask_prefixed_secrets(_GATEWAY_TOKEN.sub(MASK, text))
    if isinstance(value, list):
        return [_redact_value(item, secrets) for item in value]
    if isinstance(value, dict):
        return {
            mask_values(name, secrets): MASK if _SECRET_FIELD.search(name) else _redact_value(item, secrets)
            for name, item in value.items()
        }
    return value


def _select_latest_items(items: list[Any]) -> list[Any]:
    """Return the longest suffix of `items` that fits when its strings are truncated to the smallest limit."""
    remaining_bytes = MAX_CONTENT_BYTES - _MASK_RESERVE_BYTES
    for index in reversed(range(len(items))):
        remaining_bytes -= len(_encode_json(_truncate_strings(items[index], _STRING_LIMITS[-1]))) + 1
        if remaining_bytes < 0:
            return items[index + 1 :]
    return items


def _truncate_strings(value: Any, max_length: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= max_length else f"{value[:max_length]}… [truncated]"
    if isinstance(value, list):
        return [_truncate_strings(item, max_length) for item in value]
    if isinstance(value, dict):
        return {name: _truncate_strings(item, max_length) for name, item in value.items()}
    return value


def _encode_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")

"""Estimates the memory of parsed values, which can be 25 times the size of their JSON."""

import sys
from typing import Any, NamedTuple

from recibo_contracts.limits import MIB
from recibo_contracts.serialization.codec import get_members

_BYTES_PER_JSON_VALUE = 64
_BYTES_PER_JSON_CONTAINER = 128
_UNCOUNTED_BYTES = bytes(set(range(256)) - set(b'{[,"'))
_LATIN_1_BYTES = bytes(range(0xC4))
"""The UTF-8 encoding of a character above U+00FF starts with 0xC4 or above, and above U+FFFF with 0xF0 or above."""
_TWO_BYTE_STRING_BYTES = bytes(range(0xF0))


class ParsedSize(NamedTuple):
    text_bytes: int
    structure_bytes: int
    """The memory of the containers, and the overhead of each value."""


def estimate_parsed_bytes(data: bytes) -> int:
    return sum(estimate_parsed_size(data))


def estimate_parsed_size(data: bytes) -> ParsedSize:
    """Estimate the memory of the parsed JSON `data`. The scan itself allocates only a few MiB."""
    character_bytes, structure_bytes, quote_count, pending_backslash = 1, 0, 0, b""
    for start in range(0, len(data), MIB):
        chunk = (pending_backslash + data[start : start + MIB]).replace(b"\\\\", b"").replace(b'\\"', b"")
        pending_backslash = b"\\" if chunk.endswith(b"\\") else b""
        parts = chunk.translate(None, _UNCOUNTED_BYTES).split(b'"')
        marks = b"".join(parts[quote_count % 2 :: 2])  # The other parts are inside strings.
        quote_count += len(parts) - 1
        comma_count = marks.count(b",")
        structure_bytes += _BYTES_PER_JSON_VALUE * comma_count + _BYTES_PER_JSON_CONTAINER * (len(marks) - comma_count)
        character_bytes = max(character_bytes, _get_character_bytes(chunk + data[start + MIB : start + MIB + 2]))
    return ParsedSize(character_bytes * len(data), structure_bytes)


def _get_character_bytes(text: bytes) -> int:
    """Return the width of the widest character in the JSON `text`. Python stores its whole string at that width."""
    wide_bytes = b"" if text.isascii() else text.translate(None, _LATIN_1_BYTES)
    if wide_bytes.translate(None, _TWO_BYTE_STRING_BYTES) or b"\\ud" in text or b"\\uD" in text:
        return 4
    return 2 if wide_bytes or b"\\u" in text else 1


def measure_value_bytes(value: Any) -> int:
    """Return the memory of `value` and its members. Only a class instance may be part of a reference cycle."""
    total_bytes, pending_values, instance_ids = 0, [value], set[int]()
    while pending_values:
        total_bytes += sys.getsizeof(item := pending_values.pop())
        if not isinstance(item, str | int | float) and id(item) not in instance_ids:
            if type(item) not in (dict, list):
                instance_ids.add(id(item))
            pending_values.extend(member for _, member in get_members(item) or ())
    return total_bytes

"""Splits a payload at boundaries that depend on its content, so that similar payloads have equal parts.

The boundaries affect only how much is shared. Any split restores the payload, so they can change between releases.
"""

import codecs
import hashlib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from recibo_contracts.limits import MIB


class _BoundaryRule(NamedTuple):
    boundary: re.Pattern[bytes]
    """Matches the rolling hash at a boundary."""
    min_part_bytes: int
    max_part_bytes: int
    max_unsplit_bytes: int
    scan_bytes: int
    """How many bytes are hashed at a time, in the search for a boundary."""


class _Granularity(NamedTuple):
    min_string_bytes: int
    json_string: re.Pattern[bytes]
    """Matches a quote and the `min_string_bytes` bytes that follow it."""
    rule: _BoundaryRule
    """Applies to the bytes between long strings."""


# PostgreSQL moves a value out of its row at about 2,000 bytes, which would cost two more rows and index entries.
_FINE = _Granularity(256, re.compile(rb'"[^"]{256}'), _BoundaryRule(re.compile(rb"\x00"), 384, 1800, 768, 384))
_COARSE = _Granularity(
    4096, re.compile(rb'"[^"]{4096}'), _BoundaryRule(re.compile(rb"\x00[\x00-\x3f]"), 7168, 65536, 8192, 1024)
)
_FINE_STRING_RULE = _BoundaryRule(re.compile(rb"\x00"), 768, 1800, 1800, 384)
_COARSE_STRING_RULE = _BoundaryRule(re.compile(rb"\x00[\x00-\x0f]"), 28672, 65536, 65536, 2048)
_MAX_FINE_BYTES = 4 * MIB
_MSGPACK_STRING_HEADER = re.compile(rb"\xda[\x01-\xff].|\xdb[\x00-\x04]...", re.DOTALL)
_BYTE_PERMUTATION = bytes(sorted(range(256), key=lambda value: hashlib.sha256(bytes([value])).digest()))
_HASH_MULTIPLIER = 0xB5AD4ECEDA1CE2A9_9E3779B97F4A7C15
_HASH_WINDOW_BYTES = 16


class PayloadSplit(NamedTuple):
    parts: list[bytes]
    """Only the first and the last part can be empty."""
    resume_offsets: set[int]
    """The boundaries from which `split_payload` yields the same later parts: those that are outside long strings."""


def split_payload(data: bytes, offset: int = 0) -> PayloadSplit:
    """Return parts whose concatenation is `data[offset:]`.

    The content of a long string is split separately from the bytes around it. A text therefore has the same parts in a
    call's JSON and in a checkpoint's MessagePack, except where JSON escapes a character.
    """
    granularity = _FINE if len(data) <= _MAX_FINE_BYTES else _COARSE
    split = PayloadSplit([], set())

    def add_gap(gap_start: int, gap_end: int) -> None:
        parts = _split_by_rolling_hash(data, gap_start, gap_end, granularity.rule)
        split.parts.extend(parts)
        split.resume_offsets.update(itertools.accumulate(map(len, parts[:-1]), initial=gap_start))

    for start, end in _find_strings(data, offset, granularity):
        add_gap(offset, start)
        # The rule depends only on the string, so that its parts are the same in every payload that contains it.
        string_rule = _FINE_STRING_RULE if end - start <= _MAX_FINE_BYTES else _COARSE_STRING_RULE
        split.parts.extend(_split_by_rolling_hash(data, start, end, string_rule))
        offset = end
    add_gap(offset, len(data))
    return split


def list_unsplit_strings(data: bytes) -> list[bytes]:
    """Return the long strings of `data` that are one part each."""
    spans = _find_strings(data, 0, _FINE)
    return [data[start:end] for start, end in spans if end - start <= _FINE_STRING_RULE.max_unsplit_bytes]


def _find_strings(data: bytes, offset: int, granularity: _Granularity) -> Iterator[tuple[int, int]]:
    return (_find_json_strings if data[:1].isascii() else _find_msgpack_strings)(data, offset, granularity)


def _find_json_strings(data: bytes, offset: int, granularity: _Granularity) -> Iterator[tuple[int, int]]:
    while match := granularity.json_string.search(data, offset):
        offset = quote_offset if (quote_offset := data.find(b'"', match.end())) >= 0 else len(data)
        yield match.start() + 1, offset


def _find_msgpack_strings(data: bytes, offset: int, granularity: _Granularity) -> Iterator[tuple[int, int]]:
    """Yield the span of each long string. A search for headers is much faster than parsing every value in Python."""
    for _ in range(len(data) // 128 + 8):  # Binary data can match at every byte, so the iterations are limited.
        if not (header := _MSGPACK_STRING_HEADER.search(data, offset)):
            return
        start = header.end()
        end = start + int.from_bytes(header[0][1:])
        if start + granularity.min_string_bytes <= end <= len(data) and _is_utf8_prefix(data[start : start + 256]):
            yield start, end
            offset = end
        else:
            offset = header.start() + 1


def _is_utf8_prefix(data: bytes) -> bool:
    try:
        codecs.utf_8_decode(data, "strict", False)
    except UnicodeDecodeError:
        return False
    return True


def _split_by_rolling_hash(data: bytes, start: int, end: int, rule: _BoundaryRule) -> list[bytes]:
    parts = []
    while end - start > rule.max_unsplit_bytes:
        boundary = _find_boundary(data, start + rule.min_part_bytes, min(start + rule.max_part_bytes, end), rule)
        if boundary == end:
            break
        parts.append(data[start:boundary])
        start = boundary
    return [*parts, data[start:end]]


def _find_boundary(data: bytes, start: int, limit: int, rule: _BoundaryRule) -> int:
    """Return the first boundary from `start`, or `limit` if there is none. Most earlier bytes are never hashed."""
    for scan_start in range(start - _HASH_WINDOW_BYTES, limit - _HASH_WINDOW_BYTES, rule.scan_bytes):
        # One more byte is included, because a boundary's pattern can have two bytes.
        chunk = data[scan_start : min(scan_start + _HASH_WINDOW_BYTES + rule.scan_bytes + 1, limit)]
        # Each byte of the product depends on the preceding 16 bytes, so one multiplication hashes every window.
        product = int.from_bytes(chunk.translate(_BYTE_PERMUTATION), "little") * _HASH_MULTIPLIER
        hashes = product.to_bytes(len(chunk) + _HASH_WINDOW_BYTES, "little")
        if boundary := rule.boundary.search(hashes, _HASH_WINDOW_BYTES, len(chunk)):
            return scan_start + boundary.start()
    return limit

"""Checks the nesting depth and container count of JSON before it is parsed.

A parsed body of empty arrays takes over twenty times its encoded size in memory.
"""

from collections.abc import Iterator
from itertools import accumulate

from recibo_contracts import limits
from recibo_contracts.serialization.codec import may_nest_too_deep

_DEPTH_CHANGES = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - {*_DEPTH_CHANGES, ord('"')})
_CHUNK_BYTES = 64 * 1024


def find_limit_violation(body: bytes) -> str | None:
    """Return the error message for a limit that `body` exceeds, or None. The outer object is not counted."""
    if not may_nest_too_deep(body):
        return None
    depth = container_count = -1
    for brackets in _iterate_brackets(body):
        depths = list(accumulate(map(_DEPTH_CHANGES.__getitem__, brackets), initial=depth))
        depth, container_count = depths[-1], container_count + brackets.count(b"[") + brackets.count(b"{")
        if max(depths) > limits.MAX_NESTING_DEPTH:
            return f"The body is nested deeper than {limits.MAX_NESTING_DEPTH} levels."
        if container_count > limits.MAX_CONTAINERS:
            return f"The body has more than {limits.MAX_CONTAINERS:,} arrays and objects."
        if depth < 0:
            break  # The parser stops where the outer object closes.
    return None


def _iterate_brackets(body: bytes) -> Iterator[bytes]:
    """Yield the brackets outside strings, one chunk at a time."""
    delimiters = (
        body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NON_STRUCTURAL_BYTES).replace(b'""', b"")
    )
    in_string = 0
    for start in range(0, len(delimiters), _CHUNK_BYTES):
        segments = delimiters[start : start + _CHUNK_BYTES].split(b'"')
        yield b"".join(segments[in_string::2])
        in_string = (in_string + len(segments) - 1) % 2

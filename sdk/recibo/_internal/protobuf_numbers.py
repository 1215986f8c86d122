"""JSON in an A2A data part. The A2A SDK stores it in protobuf, where numbers are doubles and fields are unordered."""

import math
from collections.abc import Iterable
from typing import Any

_EXACT_INTEGER_LIMIT = 2**53
"""A double represents every integer below this limit exactly."""


def is_exactly_representable(value: Any, max_depth: float = math.inf) -> bool:
    """Return whether no number in `value` would be rounded, and its nesting is at most `max_depth`."""
    return _are_exactly_representable((value,), max_depth)


def _are_exactly_representable(values: Iterable[Any], max_depth: float) -> bool:
    """Recurse only for containers, because a call for each scalar is slow."""
    for value in values:
        if isinstance(value, (dict, list)):
            children = value.values() if isinstance(value, dict) else value
            if max_depth <= 0 or not _are_exactly_representable(children, max_depth - 1):
                return False
        elif isinstance(value, (int, float)) and not abs(value) < _EXACT_INTEGER_LIMIT:
            return False
    return True


def normalize_protobuf_json(value: Any) -> Any:
    """Return `value` with integral floats converted to integers and object keys sorted."""
    if isinstance(value, dict):
        return {name: normalize_protobuf_json(value[name]) for name in sorted(value)}
    if isinstance(value, list):
        return [normalize_protobuf_json(child) for child in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value

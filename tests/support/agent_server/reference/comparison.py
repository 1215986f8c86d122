"""Normalizes two servers' responses, and lists the paths at which they differ."""

import re

ABSENT = "<absent>"
_ID_PATTERN = re.compile(r"(lc_run--|lc_|run-)?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(-out-0|-tool-call-1)?")
_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")


def normalize_value(value):
    """Replace ids and times with placeholders, and remove the members whose value is null."""
    if isinstance(value, str):
        return _TIME_PATTERN.sub("<time>", _ID_PATTERN.sub("<id>", value))
    if isinstance(value, list):
        return [normalize_value(item) for item in value]
    if isinstance(value, dict):
        return {normalize_value(key): normalize_value(member) for key, member in value.items() if member is not None}
    return value


def list_differences(path, expected, actual):
    """Yield the path and both values of each innermost difference. A path has no list index."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in sorted(expected.keys() | actual.keys()):
            yield from list_differences(f"{path}.{key}", expected.get(key, ABSENT), actual.get(key, ABSENT))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for expected_item, actual_item in zip(expected, actual, strict=True):
            yield from list_differences(path, expected_item, actual_item)
    elif expected != actual:
        yield path, expected, actual

"""Parses the `Idempotency-Key` header, whose value is a quoted string (RFC 9651) or, by common practice, bare."""

import re

_QUOTED_STRING_PATTERN = re.compile(r'"((?:[^"\\]|\\["\\])+)"')
_ESCAPE_PATTERN = re.compile(r"\\(.)")


def unquote_key(header: str) -> str:
    """Return the content of `header` if it is a quoted string, and otherwise `header` itself."""
    match = _QUOTED_STRING_PATTERN.fullmatch(header)
    return _ESCAPE_PATTERN.sub(r"\1", match[1]) if match else header

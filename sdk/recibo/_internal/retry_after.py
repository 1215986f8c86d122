"""Parses the `Retry-After` header."""

import contextlib
import email.utils
import time

MAX_RETRY_AFTER_SECONDS = 3600
"""The cap that keeps an erroneous header from suspending work indefinitely."""


def parse_retry_after(header: str) -> float | None:
    """Return the delay in seconds, or None if `header` is neither a non-negative number nor an HTTP date."""
    with contextlib.suppress(ValueError, OverflowError):
        date = email.utils.parsedate_tz(header)
        seconds = max(email.utils.mktime_tz(date) - time.time(), 0) if date else float(header)
        if seconds >= 0:
            return min(seconds, MAX_RETRY_AFTER_SECONDS)
    return None

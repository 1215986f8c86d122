"""The URL at which clients reach the API."""

import re

_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")


def find_base_url(public_url: str | None, host: str) -> str | None:
    """Return the API's URL if it is known. Clients send tokens there, so only a loopback `Host` header is trusted."""
    if public_url:
        return public_url.rstrip("/")
    return f"http://{host}" if _LOOPBACK_HOST_PATTERN.fullmatch(host) else None

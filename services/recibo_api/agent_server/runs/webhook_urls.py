"""Limits a run's `webhook` to the URLs that the operator has allowed, because the API itself sends the request."""

from collections.abc import Sequence

import httpx

from recibo_contracts.errors import InvalidPayload


def is_allowed_url(url: str, allowed_urls: Sequence[str]) -> bool:
    """Return whether `url` has the origin of one of `allowed_urls`, and that URL's path or a path below it."""
    try:
        target = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return ".." not in target.path.replace("\\", "/").split("/") and any(
        (target.scheme, target.host, target.port) == (allowed.scheme, allowed.host, allowed.port)
        and f"{target.path}/".startswith(f"{allowed.path.rstrip('/')}/")
        for allowed in map(httpx.URL, allowed_urls)
    )


def check_webhook_url(url: str, allowed_urls: Sequence[str]) -> None:
    if not is_allowed_url(url, allowed_urls):
        raise InvalidPayload("`webhook` is not under one of the URLs in RECIBO_RUN_WEBHOOK_URLS.")

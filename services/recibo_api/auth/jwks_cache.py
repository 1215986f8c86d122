"""Caches an OIDC issuer's signing keys and refreshes them periodically."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import httpx
import jwt

from recibo_contracts.errors import Unavailable
from recibo_platform.config.settings import is_secure_url
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import spawn_task

RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
ALGORITHMS = (*RSA_ALGORITHMS, "ES256", "ES384", "ES512", "EdDSA")

MIN_FETCH_INTERVAL_SECONDS = 2.0
"""Limits the fetch rate, regardless of how many tokens name an unknown key."""
REFRESH_INTERVAL_SECONDS = 300.0
"""Bounds how long a key is accepted after the issuer has withdrawn it."""
MAX_KEY_AGE_SECONDS = 3600.0
"""How long cached keys stay valid during an outage of the issuer."""
_FETCH_TIMEOUT_SECONDS = 5.0


class JwksCache:
    def __init__(self, client: httpx.AsyncClient, url: str, jwks_url: str | None) -> None:
        self.issuer_url = url
        self._client = client
        self._jwks_url = jwks_url
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._attempted_at = -math.inf
        self._error_message: str | None = None
        self._fetch_task: asyncio.Task[None] | None = None

    async def refresh_periodically(self) -> None:
        while True:
            with contextlib.suppress(Unavailable):
                await self.fetch_keys()
            await asyncio.sleep(REFRESH_INTERVAL_SECONDS)

    def get_cached_keys(self) -> list[jwt.PyJWK]:
        return self._keys if time.monotonic() < self._fetched_at + MAX_KEY_AGE_SECONDS else []

    async def fetch_keys(self) -> list[jwt.PyJWK]:
        """Return the keys after the next fetch. Concurrent callers share one fetch."""
        if self._fetch_task is None or self._fetch_task.done():
            self._fetch_task = spawn_task(self._refresh_keys())
        await asyncio.shield(self._fetch_task)
        if self._error_message:
            raise Unavailable("The token can't be verified: its issuer's keys can't be fetched. See the API's log.")
        return self._keys

    def close(self) -> None:
        if self._fetch_task:
            self._fetch_task.cancel()

    async def _refresh_keys(self) -> None:
        await asyncio.sleep(max(self._attempted_at + MIN_FETCH_INTERVAL_SECONDS - time.monotonic(), 0))
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT_SECONDS):
                entries = await self._fetch_json_field(self._jwks_url or await self._discover_jwks_url(), "keys", list)
            self._keys = [key for entry in entries for key in _parse_signing_keys(entry)]
            self._fetched_at, self._error_message = time.monotonic(), None
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError) as error:
            error_message = str(error) or type(error).__name__
            if error_message != self._error_message:
                log.warning("can't read the issuer's keys", issuer=self.issuer_url, reason=error_message)
            self._error_message = error_message
        finally:
            self._attempted_at = time.monotonic()

    async def _discover_jwks_url(self) -> str:
        url: str = await self._fetch_json_field(
            f"{self.issuer_url.rstrip('/')}/.well-known/openid-configuration", "jwks_uri", str
        )
        if not is_secure_url(url):
            raise ValueError(f"Its keys are at {url}, with no TLS. To trust that, set RECIBO_OIDC_JWKS_URL.")
        return url

    async def _fetch_json_field(self, url: str, name: str, expected_type: type) -> Any:
        response = await self._client.get(url)
        if response.status_code != 200:
            raise ValueError(f"{url} returned status {response.status_code}.")
        with contextlib.suppress(ValueError, TypeError, KeyError):
            if isinstance(value := response.json()[name], expected_type):
                return value
        raise ValueError(f"{url} is not a JSON object with `{name}`.")


def _parse_signing_keys(entry: Any) -> Iterator[jwt.PyJWK]:
    """Yield one key for each algorithm that `entry` supports. An unusable entry yields none and raises no error."""
    if not isinstance(entry, dict) or entry.get("use", "sig") != "sig":
        return
    for algorithm in RSA_ALGORITHMS if entry.get("kty") == "RSA" and "alg" not in entry else (None,):
        with contextlib.suppress(jwt.PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
            if (key := jwt.PyJWK(entry, algorithm)).algorithm_name in ALGORITHMS:
                yield key

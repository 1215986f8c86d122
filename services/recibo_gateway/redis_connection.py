"""The optional Redis connection through which gateway replicas share rate limits and cached responses."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

lazy import redis.asyncio

from recibo_contracts.errors import SetupError
from recibo_platform.observability.logging import log

_TIMEOUT_SECONDS = 1.0
_COOLDOWN_SECONDS = 2.0


class RedisConnection:
    """A connection pool that skips all commands for `_COOLDOWN_SECONDS` after a failure."""

    def __init__(self, workspace_name: str, url: str) -> None:
        self.key_prefix = f"recibo:{workspace_name}"
        try:
            self.pool: Any = redis.asyncio.BlockingConnectionPool.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                max_connections=16,
                timeout=_TIMEOUT_SECONDS,
            )
        except ValueError:
            raise SetupError("RECIBO_REDIS_URL is not a URL such as redis://:password@host:6379/0.") from None
        self._client = redis.asyncio.Redis(connection_pool=self.pool)
        self._unavailable_until = 0.0

    async def run_if_available[T](self, operation: Callable[[Any], Awaitable[T]]) -> T | None:
        """Return the result of `operation(client)`, or None if Redis is unavailable."""
        if time.monotonic() < self._unavailable_until:
            return None
        try:
            return await operation(self._client)
        except (redis.RedisError, OSError) as error:
            log.warning("Redis is unavailable, so rate limits apply per replica", reason=type(error).__name__)
            self._unavailable_until = time.monotonic() + _COOLDOWN_SECONDS
            return None

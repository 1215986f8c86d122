"""Per-engine rate limits. Replicas share the counts through Redis; without Redis, each limit applies per replica."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from limits import RateLimitItem, RateLimitItemPerMinute
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import MovingWindowRateLimiter

from recibo_contracts.config.workspace import Engine
from recibo_gateway.providers.errors import EngineError
from recibo_gateway.redis_connection import RedisConnection

# A moving window stores one entry per unit, so a high token limit is counted in units of several tokens.
_MAX_WINDOW_ENTRIES = 2000


class _Charge(NamedTuple):
    """The cost of one request against one rate limit."""

    resource: str
    limit: RateLimitItem
    cost: int


class RateLimiter:
    def __init__(self, redis: RedisConnection | None) -> None:
        self._redis = redis
        self._local_limiter = MovingWindowRateLimiter(MemoryStorage())
        if redis:
            storage = RedisStorage("async+redis://", False, "redispy", redis.key_prefix, connection_pool=redis.pool)
            self._shared_limiter = MovingWindowRateLimiter(storage)

    async def admit_request(self, engine_name: str, engine: Engine, token_count: int) -> None:
        """Count a request against the engine's rate limits, or raise `EngineError` if it exceeds one."""
        charges = []
        if token_limit := engine.tokens_per_minute:
            tokens_per_unit = math.ceil(token_limit / _MAX_WINDOW_ENTRIES)
            unit_limit = token_limit // tokens_per_unit
            unit_count = min(math.ceil(token_count / tokens_per_unit), unit_limit)
            charges.append(_Charge("tokens", RateLimitItemPerMinute(unit_limit), unit_count))
        if engine.requests_per_minute:
            charges.append(_Charge("requests", RateLimitItemPerMinute(engine.requests_per_minute), 1))
        if charges:
            # Each replica also counts locally, so that losing the data in Redis does not reset its window.
            await _enforce_limits(self._local_limiter.test, self._local_limiter, engine_name, charges)
            if self._redis:
                await self._redis.run_if_available(lambda _: _apply_charges(self._shared_limiter, engine_name, charges))
            await _apply_charges(self._local_limiter, engine_name, charges)


async def _apply_charges(limiter: MovingWindowRateLimiter, engine_name: str, charges: list[_Charge]) -> None:
    # All limits are tested first, so that a request that one limit blocks does not consume the other.
    if len(charges) > 1:
        await _enforce_limits(limiter.test, limiter, engine_name, charges)
    await _enforce_limits(limiter.hit, limiter, engine_name, charges)


async def _enforce_limits(
    operation: Callable[..., Awaitable[bool]],
    limiter: MovingWindowRateLimiter,
    engine_name: str,
    charges: list[_Charge],
) -> None:
    """Call `operation`, which is `limiter.test` or `limiter.hit`, for each charge, and raise at the first rejection."""
    for resource, limit, cost in charges:
        if not await operation(limit, engine_name, resource, cost=cost):
            reset_at, _ = await limiter.get_window_stats(limit, engine_name, resource)
            retry_after = max(reset_at - time.time(), 0.05)
            raise EngineError(f"the limit of {resource} per minute was reached", retry_after=retry_after)

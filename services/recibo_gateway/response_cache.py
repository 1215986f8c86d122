"""The cache of model responses in Redis. Without Redis, every lookup is a miss.

PostgreSQL records which execution stored each entry, so that the entry is deleted when that execution is removed.
"""

import contextlib
import functools
import math
from typing import Any, NamedTuple

from recibo_contracts.errors import InvalidPayload, Unavailable
from recibo_gateway.providers.model_response import ModelOutput
from recibo_gateway.redis_connection import RedisConnection
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import CIPHERTEXT_MARKER, keyring

_SEPARATOR = b"\0"
"""It follows the content in an entry, because neither JSON nor a stream of JSON documents contains it."""
_UNREGISTERED_TTL_MS = 5000
_SWEEP_BATCH_SIZE = 1000


class CompletedResponse(NamedTuple):
    content: bytes
    output: ModelOutput


class ResponseCache:
    def __init__(self, redis: RedisConnection | None, database: Session) -> None:
        self._database = database
        self._redis = redis
        self._key_prefix = f"{redis.key_prefix}:cache:" if redis else ""

    async def get_response(self, key: str) -> CompletedResponse | None:
        """Return the response that is cached under `key`, or None for a miss.

        A value that cannot be decrypted is a miss. When encryption is enabled, a plaintext value is also a miss,
        because any client of Redis could have written it.
        """
        if self._redis is None:
            return None
        value: bytes | None = await self._redis.run_if_available(lambda client: client.get(self._key_prefix + key))
        if value and (value.startswith(CIPHERTEXT_MARKER) or not keyring.active_key_prefix):
            with contextlib.suppress(InvalidPayload, Unavailable, ValueError):
                content, _, output = keyring.decrypt(value).partition(_SEPARATOR)
                return CompletedResponse(content, ModelOutput.model_validate_json(output))
        return None

    async def store_response(
        self, key: str, response: CompletedResponse, ttl_seconds: float, execution_id: str
    ) -> None:
        """Store an entry, which gets its full lifetime only once it is registered.

        An eviction follows the registration, and so the entry's creation. If the gateway dies before the registration,
        the entry soon expires.
        """
        if (redis := self._redis) is None:
            return
        entry = response.content + _SEPARATOR + response.output.model_dump_json(exclude_defaults=True).encode()
        name, value, ttl_ms = self._key_prefix + key, keyring.encrypt(entry), math.ceil(ttl_seconds * 1000)
        if not await redis.run_if_available(
            lambda client: client.set(name, value, px=min(ttl_ms, _UNREGISTERED_TTL_MS))
        ):
            return
        with contextlib.suppress(Unavailable):
            is_registered = await queries.removal.register_cache_entry(
                self._database, key=key, ttl_seconds=ttl_seconds, execution_id=execution_id
            )
            await redis.run_if_available(
                lambda client: client.pexpire(name, ttl_ms) if is_registered else client.delete(name)
            )

    async def delete_evicted_entries(self) -> None:
        """Delete the entries of removed executions, and the records of those and of expired entries."""
        while self._redis is not None:
            rows = await queries.removal.list_evicted_cache_keys(self._database, limit=_SWEEP_BATCH_SIZE)
            keys = [row.key for row in rows]
            if keys and await self._redis.run_if_available(functools.partial(self._delete_keys, keys)) is None:
                return  # The records remain until Redis is available.
            deleted = await queries.removal.delete_cache_entries(
                self._database, deleted_keys=keys, limit=_SWEEP_BATCH_SIZE
            )
            if len(deleted) < _SWEEP_BATCH_SIZE:
                return

    async def _delete_keys(self, keys: list[str], client: Any) -> int:
        return int(await client.delete(*(self._key_prefix + key for key in keys)))

"""Keeps recent payloads, so that the next version of one is read or encoded only from where the two differ.

Equal digests name equal content, so an item is never stale. It is no evidence that its blocks are stored.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recibo_contracts.limits import MIB
from recibo_platform.encryption.keyring import keyring
from recibo_platform.payloads.references import Entry
from recibo_platform.runtime.memory_budget import PAYLOAD_CACHE_BYTES

MIN_CACHED_BYTES = 16 * 1024
_MAX_CACHED_BYTES = 4 * MIB
_MAX_PAYLOADS_PER_SCOPE = 8


class ResumePoint(NamedTuple):
    """The state of the encoder after the first `offset` bytes of a payload."""

    offset: int
    open_groups: tuple[tuple[Entry, ...], ...]


@dataclass(frozen=True, slots=True, eq=False)
class CachedPayload:
    data: bytes
    head_size: int
    entries: Sequence[Entry]
    """The entries of the payload's reference."""
    resume_points: Sequence[ResumePoint] = ()
    """In ascending order. Empty if this process read the payload instead of encoding it."""


class PayloadCache:
    """Evicts the payloads of the least recently updated conversation when they exceed `max_bytes` in total."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._payloads: OrderedDict[bytes, list[CachedPayload]] = OrderedDict()
        self.byte_count = 0

    def list_payloads(self, scope: bytes) -> Sequence[CachedPayload]:
        return self._payloads.get(scope + keyring.digest_key, ())

    def add_payload(self, scope: bytes, payload: CachedPayload, superseded: CachedPayload | None) -> None:
        """Add `payload` if its size is in the cached range, and remove `superseded`, which is its earlier version."""
        if not MIN_CACHED_BYTES <= len(payload.data) <= _MAX_CACHED_BYTES:
            return
        key = scope + keyring.digest_key
        previous = self._payloads.pop(key, [])
        self._payloads[key] = [*(item for item in previous if item is not superseded), payload][
            -_MAX_PAYLOADS_PER_SCOPE:
        ]
        self.byte_count += _count_bytes(self._payloads[key]) - _count_bytes(previous)
        while self.byte_count > self._max_bytes:
            self.byte_count -= _count_bytes(self._payloads.popitem(last=False)[1])

    def find_prefix(self, scope: bytes, entries: Sequence[Entry]) -> tuple[CachedPayload | None, bytes]:
        """Return the payload that has the most leading `entries`, and the content of those entries."""
        best_payload, best_size = None, 0
        for payload in reversed(self.list_payloads(scope)):
            size = 0
            for entry, cached_entry in zip(entries, payload.entries, strict=False):
                if entry != cached_entry:
                    break
                size += entry[1]
            if size > best_size:
                best_payload, best_size = payload, size
        if best_payload is None:
            return None, b""
        return best_payload, best_payload.data[best_payload.head_size : best_payload.head_size + best_size]

    def clear(self) -> None:
        self._payloads.clear()
        self.byte_count = 0


def _count_bytes(payloads: Sequence[CachedPayload]) -> int:
    return sum(len(payload.data) for payload in payloads)


payload_cache = PayloadCache(PAYLOAD_CACHE_BYTES)

"""Encodes a payload as a Merkle tree of blocks. Payloads with common content have common subtrees."""

import bisect
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from recibo_platform.encryption.keyring import CIPHERTEXT_MARKER, keyring
from recibo_platform.payloads.cache import CachedPayload, ResumePoint, payload_cache
from recibo_platform.payloads.references import (
    DIGEST_BYTES,
    LEAF_PREFIX,
    Entry,
    PayloadReference,
    encode_inner_block,
    encode_leaf,
    encode_literal,
    pack_entries,
)
from recibo_platform.payloads.splitting import split_payload

# The start and the last part differ between the versions of a growing list, so a block for them would not be reused.
_MAX_HEAD_BYTES = 256
_TRUNCATED_HEAD_BYTES = 32
_MAX_TAIL_BYTES = 768
_MIN_FANOUT = 4
_MAX_FANOUT = 16
_RESUME_INTERVAL_BYTES = 4096


class EncodedPayload(NamedTuple):
    value: bytes
    """The column's value: a reference, or the payload itself if it has no block. It is already encrypted."""
    blocks: dict[bytes, bytes]
    """The data of the blocks that must be stored with `value`, by digest. It is already encrypted."""
    entries: Sequence[Entry] = ()
    """The entries of the reference."""


class BlockHasher:
    """Computes the digests of one conversation's blocks with the active key."""

    def __init__(self, scope: bytes) -> None:
        # With the salt, equal content in two conversations has unrelated digests.
        self._hasher = hashlib.blake2b(digest_size=DIGEST_BYTES, key=keyring.digest_key, salt=scope)

    def compute_digest(self, content: bytes, prefix: bytes = b"") -> bytes:
        """`prefix` is `LEAF_PREFIX` for the content of a leaf, and empty for the data of an inner block."""
        hasher = self._hasher.copy()
        hasher.update(prefix)
        hasher.update(content)
        return hasher.digest()


def encode_payload(data: bytes, scope: bytes, is_stored: Callable[[bytes], bool] | None = None) -> EncodedPayload:
    """Encode `data` for the conversation `scope`.

    `is_stored` returns whether a digest's block and its descendants are stored, in which case they are omitted.
    With it, `data` is cached, and a prefix that it shares with a stored, cached payload is not split or hashed again.
    """
    base, resume_points = _find_resume_points(data, scope, is_stored) if is_stored else (None, [])
    offset, open_groups = resume_points[-1] if base else (0, ())
    parts, resume_offsets = split_payload(data, offset)
    head = data[: base.head_size] if base else _pop_head(parts)
    tail = parts.pop() if parts and len(parts[-1]) <= _MAX_TAIL_BYTES else b""
    if not (parts or base) or data.startswith(CIPHERTEXT_MARKER):
        return EncodedPayload(keyring.encrypt(data), {})
    builder = _TreeBuilder(scope, is_stored, open_groups)
    resume_offset = offset = offset or len(head)
    for part in parts:
        builder.add_leaf(part)
        offset += len(part)
        if offset >= resume_offset + _RESUME_INTERVAL_BYTES and offset in resume_offsets:
            resume_points.append(ResumePoint(resume_offset := offset, tuple(builder.open_groups)))
    entries = builder.list_root_entries()
    if is_stored:
        payload_cache.add_payload(scope, CachedPayload(data, len(head), entries, resume_points), base)
    packed_entries = pack_entries(entries)
    literal = encode_literal(head, packed_entries, tail)
    reference = PayloadReference(scope, 0, len(data), len(head), packed_entries, literal)
    return EncodedPayload(reference.to_bytes(), builder.blocks, entries)


def _pop_head(parts: list[bytes]) -> bytes:
    if len(parts[0]) <= _MAX_HEAD_BYTES:
        return parts.pop(0)
    head, parts[0] = parts[0][:_TRUNCATED_HEAD_BYTES], parts[0][_TRUNCATED_HEAD_BYTES:]
    return head


def _find_resume_points(
    data: bytes, scope: bytes, is_stored: Callable[[bytes], bool]
) -> tuple[CachedPayload | None, list[ResumePoint]]:
    """Return the stored, cached payload that shares most of `data`, and its resume points in the shared range."""
    best_payload, best_count = None, 0
    for payload in reversed(payload_cache.list_payloads(scope)):
        point_count = _count_shared_points(data, payload)
        if point_count > best_count and all(is_stored(digest) for digest, _ in payload.entries):
            best_payload, best_count = payload, point_count
    return best_payload, list(best_payload.resume_points[:best_count]) if best_payload else []


def _count_shared_points(data: bytes, payload: CachedPayload) -> int:
    def has_difference(point: ResumePoint) -> bool:
        return not data.startswith(memoryview(payload.data)[payload.head_size : point.offset], payload.head_size)

    points = payload.resume_points
    if points and not has_difference(points[-1]):
        return len(points)
    return bisect.bisect_left(points, True, key=has_difference)


class _TreeBuilder:
    """Groups leaves into inner blocks, and those into the inner blocks of the next level.

    An entry's digest decides whether its group ends, so an insertion changes only the groups near it. The open group
    of each level stays in the root, so an append leaves no block that the next version replaces.
    """

    def __init__(
        self, scope: bytes, is_stored: Callable[[bytes], bool] | None, open_groups: Sequence[tuple[Entry, ...]]
    ) -> None:
        self.blocks: dict[bytes, bytes] = {}
        self.open_groups = list(open_groups)
        """By level, starting with the leaves."""
        self._is_stored = is_stored
        self._hasher = BlockHasher(scope)

    def add_leaf(self, part: bytes) -> None:
        if self._is_new(digest := self._hasher.compute_digest(part, LEAF_PREFIX)):
            self.blocks[digest] = encode_leaf(part)
        self._add_entry((digest, len(part)), 0)

    def list_root_entries(self) -> list[Entry]:
        return [entry for group in reversed(self.open_groups) for entry in group]

    def _add_entry(self, entry: Entry, level: int) -> None:
        if level == len(self.open_groups):
            self.open_groups.append(())
        group = self.open_groups[level] = (*self.open_groups[level], entry)
        if len(group) == _MAX_FANOUT or (len(group) >= _MIN_FANOUT and entry[0][0] % 2 == 0):
            self.open_groups[level] = ()
            size = sum(entry_size for _, entry_size in group)
            data = encode_inner_block(group, size)
            if self._is_new(digest := self._hasher.compute_digest(data)):
                self.blocks[digest] = data
            self._add_entry((digest, size), level + 1)

    def _is_new(self, digest: bytes) -> bool:
        return digest not in self.blocks and not (self._is_stored and self._is_stored(digest))

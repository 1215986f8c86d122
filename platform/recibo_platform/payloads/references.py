"""The stored format of a reference, which a column contains instead of a payload that is stored as blocks.

The SQL functions in migration 0002 read the same format. Integers are big-endian.

| Bytes | Field |
|---|---|
| 5 | `REFERENCE_MARKER` |
| 16 | The scope, which identifies the conversation |
| 4, 4 | The start and the end of the range of the payload that the reference represents |
| 4 | The size of the head, which precedes the blocks in the payload |
| 4 | The number of entries |
| 20 each | The entries: a block's digest, and the number of the payload's bytes in that block |
| The rest | The literal: the head and the tail, encoded like a leaf block |

A block is either a leaf or a reference that has only entries. A leaf consists of `LEAF_PREFIX`, a CRC-32 and bytes of
the payload, and is encrypted as a whole. The literal's CRC-32 also covers the size of the head and the entries.
A leaf whose bytes `message_dictionary` has compressed starts with the byte 1 instead, which also seeds its CRC-32.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from recibo_platform.encryption.keyring import CIPHERTEXT_MARKER, Damaged, keyring
from recibo_platform.payloads.message_dictionary import compress_message_keys, expand_message_keys

REFERENCE_MARKER = CIPHERTEXT_MARKER + bytes(4)
"""The prefix of a ciphertext with the key id zero. `Keyring.encrypt` never returns it, so no payload can forge it."""
LEAF_PREFIX = b"\x00"
"""Precedes a leaf's bytes, which could otherwise start with `CIPHERTEXT_MARKER`."""
_COMPRESSED_LEAF_PREFIX = b"\x01"
DIGEST_BYTES = 16
ENTRY = struct.Struct(f">{DIGEST_BYTES}sI")
_HEADER = struct.Struct(">5s16sIIII")
LEAF_HEADER_BYTES = len(LEAF_PREFIX) + 4

type Entry = tuple[bytes, int]
"""A block's digest, and the number of the payload's bytes in that block."""


def compute_scope(conversation_id: str) -> bytes:
    """Return the key under which a conversation's blocks are stored, as `recibo.compute_payload_scope` does."""
    return hashlib.sha256(conversation_id.encode()).digest()[:16]


@dataclass(frozen=True, slots=True)
class PayloadReference:
    scope: bytes
    start: int
    end: int
    head_size: int
    entries: bytes
    literal: bytes = b""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Parse `data`, which starts with `REFERENCE_MARKER`. Raise `Damaged` if it is truncated."""
        if len(data) < _HEADER.size:
            raise Damaged(f"A stored payload reference has {len(data)} bytes, but its header requires {_HEADER.size}.")
        _, scope, start, end, head_size, entry_count = _HEADER.unpack_from(data)
        literal_start = _HEADER.size + entry_count * ENTRY.size
        if len(data) < literal_start:
            raise _build_damage_error(scope, f"its reference has {len(data)} bytes, but requires {literal_start}")
        return cls(scope, start, end, head_size, data[_HEADER.size : literal_start], data[literal_start:])

    def to_bytes(self) -> bytes:
        entry_count = len(self.entries) // ENTRY.size
        header = _HEADER.pack(REFERENCE_MARKER, self.scope, self.start, self.end, self.head_size, entry_count)
        return header + self.entries + self.literal

    def list_entries(self) -> list[Entry]:
        return list(ENTRY.iter_unpack(self.entries))

    def decode_literal(self) -> tuple[bytes, bytes]:
        """Return the head and the tail. Raise `MissingKey` or `Damaged`."""
        literal = self._decode_leaf(self.literal, _pack_layout(self.head_size, self.entries))
        return literal[: self.head_size], literal[self.head_size :]

    def assemble_payload(self, leaves: Iterable[tuple[int, bytes]], prefix: bytes = b"") -> bytes:
        """Return the referenced bytes. `leaves` has the offset and stored data of each leaf in the range, in order.

        `prefix` is the content of the leading entries, whose leaves `leaves` omits.

        Raises:
            MissingKey: The keyring lacks the key of a leaf or of the literal.
            Damaged: A block is missing, or a leaf or the literal failed its checksum or authentication.
        """
        head, tail = self.decode_literal()
        parts = [
            (0, head),
            (self.head_size, prefix),
            *((offset, self._decode_leaf(data)) for offset, data in leaves),
            (self.head_size + sum(size for _, size in self.list_entries()), tail),
        ]
        payload = b"".join(part[max(self.start - offset, 0) : max(self.end - offset, 0)] for offset, part in parts)
        if len(payload) != (expected_size := self.end - self.start):
            raise _build_damage_error(self.scope, f"{len(payload)} bytes were found, but {expected_size} were expected")
        return payload

    def _decode_leaf(self, data: bytes, associated_data: bytes = b"") -> bytes:
        # A truncated block can start like a ciphertext, and must not be reported as a missing key.
        is_leaf = len(data) >= LEAF_HEADER_BYTES and not data.startswith(REFERENCE_MARKER)
        if is_leaf and (content := extract_leaf_content(keyring.decrypt(data), associated_data)) is not None:
            return content
        raise _build_damage_error(self.scope, f"a block or literal of {len(data)} bytes has an invalid checksum")


def encode_leaf(content: bytes, associated_data: bytes = b"") -> bytes:
    """Return the stored data of a leaf. Its checksum also covers `associated_data`, which is not stored in it."""
    compressed = compress_message_keys(content)
    prefix, body = (_COMPRESSED_LEAF_PREFIX, compressed) if compressed else (LEAF_PREFIX, content)
    return keyring.encrypt(_build_leaf_header(prefix, body, associated_data) + body)


def extract_leaf_content(plaintext: bytes, associated_data: bytes = b"") -> bytes | None:
    """Return the content of a decrypted leaf, or None if its checksum is invalid."""
    is_compressed, body = plaintext.startswith(_COMPRESSED_LEAF_PREFIX), plaintext[LEAF_HEADER_BYTES:]
    prefix = _COMPRESSED_LEAF_PREFIX if is_compressed else LEAF_PREFIX
    if not plaintext.startswith(_build_leaf_header(prefix, body, associated_data)):
        return None
    return expand_message_keys(body) if is_compressed else body


def encode_inner_block(entries: Iterable[Entry], size: int) -> bytes:
    """Return the stored data of an inner block, whose `entries` have `size` bytes in total."""
    return PayloadReference(b"", 0, size, 0, pack_entries(entries)).to_bytes()


def pack_entries(entries: Iterable[Entry]) -> bytes:
    return b"".join([ENTRY.pack(*entry) for entry in entries])


def encode_literal(head: bytes, entries: bytes, tail: bytes) -> bytes:
    """Return the literal of a reference that has the packed `entries`."""
    return encode_leaf(head + tail, _pack_layout(len(head), entries))


def _pack_layout(head_size: int, entries: bytes) -> bytes:
    return head_size.to_bytes(4) + entries


def _build_leaf_header(prefix: bytes, body: bytes, associated_data: bytes) -> bytes:
    return prefix + zlib.crc32(body, zlib.crc32(associated_data, prefix[0])).to_bytes(4)


def _build_damage_error(scope: bytes, reason: str) -> Damaged:
    return Damaged(
        f"A payload in the scope {scope.hex()} of recibo.payload_blocks was changed or partly deleted: {reason}."
    )

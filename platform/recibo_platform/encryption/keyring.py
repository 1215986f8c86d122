"""Encryption at rest with AES-256-GCM. Each process has one keyring.

An encrypted value is a sequence of independently decryptable segments, so that one chunk of a large input can be read
without the others. A segment consists of a marker byte, the key id, a nonce, the ciphertext and its tag.
"""

import base64
import binascii
import hashlib
import math
import os
from typing import Any

lazy from cryptography.exceptions import InvalidTag
lazy from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from recibo_contracts import limits
from recibo_contracts.errors import InvalidPayload, SetupError, Unavailable

CIPHERTEXT_MARKER = b"\xc1"
"""Neither UTF-8 nor MessagePack starts with this byte, so a column can mix encrypted and plaintext values."""
NO_ENCRYPTION_KEY = "none"
_KEY_ID_BYTES, _NONCE_BYTES, _TAG_BYTES = 4, 12, 16
_KEY_PREFIX_BYTES = len(CIPHERTEXT_MARKER) + _KEY_ID_BYTES
SEGMENT_OVERHEAD_BYTES = _KEY_PREFIX_BYTES + _NONCE_BYTES + _TAG_BYTES
ENCRYPTED_SEGMENT_BYTES = limits.CHUNK_BYTES + SEGMENT_OVERHEAD_BYTES


class MissingKey(Unavailable):
    """The keyring lacks the key of an encrypted value.

    Callers retry as they do in an outage, because another replica may have the key or this one may be reconfigured.
    """


class Damaged(InvalidPayload):
    """An encrypted value failed authentication, so it was modified after it was written."""


class Keyring:
    def __init__(self) -> None:
        self._ciphers: dict[bytes, Any] = {}
        self.active_key_prefix = b""
        """The marker and key id that prefix each value that this process encrypts. Empty if encryption is off."""
        self.digest_key = b""
        """The key of payload blocks' digests, which is derived from the active key. Empty if encryption is off."""

    def load_keys(self, keys: str) -> None:
        """Replace the keys with `keys`, a comma-separated list of base64-encoded keys.

        The first key encrypts, and every key decrypts. If the first entry is `none`, new values are stored as
        plaintext.
        """
        self._ciphers, self.active_key_prefix, self.digest_key = {}, b"", b""
        for key_index, encoded_key in enumerate(filter(None, map(str.strip, keys.split(",")))):
            if encoded_key != NO_ENCRYPTION_KEY:
                key = _decode_key(encoded_key, key_index)
                key_prefix = CIPHERTEXT_MARKER + hashlib.sha256(key).digest()[:_KEY_ID_BYTES]
                self._ciphers[key_prefix] = AESGCM(key)
                if key_index == 0:
                    self.active_key_prefix = key_prefix
                    self.digest_key = hashlib.blake2b(b"payload block digests", key=key, digest_size=32).digest()

    @property
    def key_prefixes(self) -> set[bytes]:
        return set(self._ciphers)

    def encrypt(self, data: bytes) -> bytes:
        """Encrypt `data` with the active key. Without one, return `data` unless it would be mistaken for ciphertext."""
        if not self.active_key_prefix:
            if data[:1] == CIPHERTEXT_MARKER:
                raise InvalidPayload("A payload is not valid UTF-8.")
            return data
        segments = []
        for start in range(0, len(data), limits.CHUNK_BYTES):
            nonce, chunk = os.urandom(_NONCE_BYTES), data[start : start + limits.CHUNK_BYTES]
            segments += [
                self.active_key_prefix,
                nonce,
                self._ciphers[self.active_key_prefix].encrypt(nonce, chunk, self.active_key_prefix),
            ]
        return b"".join(segments)

    def decrypt(self, data: bytes) -> bytes:
        """Return the plaintext of `data`, which may be unencrypted.

        Raises:
            MissingKey: The keyring lacks the key that encrypted `data`.
            Damaged: `data` failed authentication.
        """
        if data[:1] != CIPHERTEXT_MARKER:
            return data
        cipher, chunks = self._ciphers.get(data[:_KEY_PREFIX_BYTES]), []
        if cipher is None:
            raise MissingKey(
                f"A value is encrypted with the key {get_key_id(data)}, which RECIBO_ENCRYPTION_KEYS lacks."
            )
        for start in range(0, len(data), ENCRYPTED_SEGMENT_BYTES):
            nonce_start, ciphertext_start = start + _KEY_PREFIX_BYTES, start + _KEY_PREFIX_BYTES + _NONCE_BYTES
            try:
                chunks.append(
                    cipher.decrypt(
                        data[nonce_start:ciphertext_start],
                        data[ciphertext_start : start + ENCRYPTED_SEGMENT_BYTES],
                        data[start:nonce_start],
                    )
                )
            except InvalidTag, ValueError:
                raise Damaged("An encrypted value was changed in the database, and can't be decrypted.") from None
        return b"".join(chunks)


def _decode_key(encoded_key: str, key_index: int) -> bytes:
    try:
        key = base64.b64decode(encoded_key, validate=True)
    except binascii.Error, ValueError:
        key = b""
    if len(key) != 32:
        raise SetupError(
            f"Key {key_index + 1} of RECIBO_ENCRYPTION_KEYS isn't 32 bytes in base64. Try `openssl rand -base64 32`."
        )
    return key


def get_key_id(encrypted: bytes) -> str:
    return encrypted[len(CIPHERTEXT_MARKER) : _KEY_PREFIX_BYTES].hex()


def compute_plaintext_size(encrypted_size: int) -> int:
    return encrypted_size - SEGMENT_OVERHEAD_BYTES * math.ceil(encrypted_size / ENCRYPTED_SEGMENT_BYTES)


keyring = Keyring()

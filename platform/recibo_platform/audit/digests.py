"""Salted digests of payloads. An entry's secret is its salt, followed by the JSON of any private detail."""

import os
from binascii import b2a_base64
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from pydantic_core import from_json

SALT_LENGTH = 32
"""In hexadecimal digits."""
PRIVATE_DETAIL = "private_detail"
"""The name of the one payload that is stored in the secret, instead of in the ledger's rows."""


def generate_salt() -> bytes:
    return os.urandom(SALT_LENGTH // 2).hex().encode()


def read_private_detail(secret: bytes | None) -> Any:
    """Return None if `secret` has no valid private detail."""
    try:
        return from_json((secret or b"")[SALT_LENGTH:])
    except ValueError:
        return None


def encode_hash(digest: bytes) -> str:
    return b2a_base64(digest, newline=False).decode()


def compute_digest(salt: bytes, name: str, payload: bytes) -> str:
    hasher = sha256(b"%b%b\0" % (salt, name.encode()))
    hasher.update(payload)
    return encode_hash(hasher.digest())


def compute_digests(salt: bytes, payloads: Mapping[str, bytes]) -> dict[str, str]:
    """Return the digest of each of `payloads`, in the order of their names."""
    return {name: compute_digest(salt, name, payloads[name]) for name in sorted(payloads)}

"""The Ed25519 keys of the audit log. Each process has one keyring, and the database holds no private key."""

import base64
from collections.abc import Mapping
from typing import Any

lazy import rfc8785
lazy from cryptography.exceptions import InvalidSignature
lazy from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from recibo_contracts.errors import SetupError

PUBLIC_KEY_PREFIX = "ed25519:"
NO_AUDIT_KEY = "none"
"""Turns the log off explicitly, also in `recibo dev`. An empty variable counts as unset."""
_KEY_BYTES = 32


class AuditKeyring:
    def __init__(self) -> None:
        self._private_key: Any = None
        self.signer: str | None = None
        """The public key of the key that signs, or None if this process can't sign."""
        self.public_keys: frozenset[str] = frozenset()
        """The keys whose signatures this process trusts."""

    def load_keys(self, keys: str) -> None:
        """Replace the keys with the comma-separated `keys`. The first private key signs, and every key verifies."""
        self._private_key = self.signer = None
        public_keys = set()
        for key_index, encoded_key in enumerate(filter(None, map(str.strip, keys.split(",")))):
            if encoded_key == NO_AUDIT_KEY:
                continue
            if (key := _decode_key(encoded_key)) is None:
                raise SetupError(
                    f"Key {key_index + 1} of RECIBO_AUDIT_KEYS isn't 32 bytes in base64. Try `openssl rand -base64 32`."
                )
            if encoded_key.startswith(PUBLIC_KEY_PREFIX):
                public_keys.add(_encode_public_key(key))
                continue
            private_key = Ed25519PrivateKey.from_private_bytes(key)
            public_keys.add(public_key := _encode_public_key(private_key.public_key().public_bytes_raw()))
            if self.signer is None:
                self._private_key, self.signer = private_key, public_key
        self.public_keys = frozenset(public_keys)

    def sign_document(self, document: Mapping[str, Any]) -> str:
        """Return `document` as canonical JSON, with `public_key` and `signature` if this process can sign."""
        if self.signer:
            document = {**document, "public_key": self.signer}
            signature = self._private_key.sign(rfc8785.dumps(document))
            document = {**document, "signature": base64.b64encode(signature).decode()}
        return rfc8785.dumps(dict(document)).decode()


def has_valid_signature(document: Mapping[str, Any]) -> bool:
    """Return whether the `public_key` of `document` signed it. The caller must decide whether to trust that key."""
    signed_fields = dict(document)
    try:
        signature = base64.b64decode(signed_fields.pop("signature"), validate=True)
        public_key = Ed25519PublicKey.from_public_bytes(_decode_key(document["public_key"]) or b"")
        public_key.verify(signature, rfc8785.dumps(signed_fields))
    except InvalidSignature, AttributeError, KeyError, TypeError, ValueError:
        return False
    return True


def is_public_key(text: str) -> bool:
    return text.startswith(PUBLIC_KEY_PREFIX) and _decode_key(text) is not None


def _decode_key(encoded_key: str) -> bytes | None:
    try:
        key = base64.b64decode(encoded_key.removeprefix(PUBLIC_KEY_PREFIX), validate=True)
    except ValueError:
        return None
    return key if len(key) == _KEY_BYTES else None


def _encode_public_key(key: bytes) -> str:
    return PUBLIC_KEY_PREFIX + base64.b64encode(key).decode()


audit_keyring = AuditKeyring()

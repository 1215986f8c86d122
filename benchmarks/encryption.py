"""Turns encryption on or off for a benchmark's mesh."""

import base64
import os


def build_encryption_env(is_encrypted: bool) -> dict[str, str]:
    return {"RECIBO_ENCRYPTION_KEYS": base64.b64encode(os.urandom(32)).decode() if is_encrypted else ""}

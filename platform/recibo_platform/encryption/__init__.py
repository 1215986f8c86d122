"""Encryption at rest: the keyring and key rotation."""

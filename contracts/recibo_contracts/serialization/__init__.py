"""Lossless JSON encoding, decoding and hashing of users' values."""

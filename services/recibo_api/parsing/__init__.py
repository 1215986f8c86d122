"""Parses request bodies and enforces their structural limits."""

"""Streams an execution's events and tokens to clients as server-sent events."""

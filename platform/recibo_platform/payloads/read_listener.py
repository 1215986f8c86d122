"""Lets a caller learn the size of the payloads that a statement refers to, before their blocks are read."""

from collections.abc import Callable
from contextvars import ContextVar

payload_read_listener = ContextVar[Callable[[int], None] | None]("payload_read_listener", default=None)
"""Receives the total size in bytes. An exception from it aborts the read, and propagates to the statement's caller."""

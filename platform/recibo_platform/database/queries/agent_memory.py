"""The conversation memory of declared agents."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


@query
def insert_memory_entry(
    *, conversation_id: str, agent: str, call_id: str, token: str, turn: bytes, acceptance: str | None
) -> None:
    """Store one turn of an agent."""


class MemoryEntryRow(NamedTuple):
    turn: bytes
    accepted_output: bytes | None


@query
def list_memory_entries(*, conversation_id: str, agent: str, call_id: str, limit: int) -> list[MemoryEntryRow]:
    """Return an agent's latest `limit` turns, newest first."""

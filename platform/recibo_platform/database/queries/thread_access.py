"""The thread metadata to which the filters of a project's `Auth` handlers apply, on /v1, A2A and MCP."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class ExecutionThreadRow(NamedTuple):
    execution_id: str
    thread_id: str
    metadata: str


@query
def list_execution_threads(*, ids: list[str]) -> list[ExecutionThreadRow]:
    """Return the thread of each execution's root, unless that thread was deleted."""


class ConversationThreadRow(NamedTuple):
    thread_id: str
    metadata: str
    created_by: str | None
    """None if the conversation has no row in `threads`."""
    is_deleted: bool
    is_new: bool
    """Whether the conversation has neither a row in `threads` nor an execution."""


@query
def get_conversation_thread(*, conversation_id: str) -> list[ConversationThreadRow]:
    """Return one row, whether or not the conversation exists."""

"""The statements of a key rotation."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class InlineValueRow(NamedTuple):
    thread_id: str
    namespace: str
    id: str
    channel: str
    value: str | int | float
    version: str


@query
def list_inline_values() -> list[InlineValueRow]:
    """Return every string and number that is stored inside a checkpoint."""


@query
def move_inline_value_to_blob(
    *, thread_id: str, namespace: str, channel: str, version: str, blob: bytes, id: str
) -> None:
    """Replace a checkpoint's inline value with an encrypted blob."""


class RunningExecutionRow(NamedTuple):
    id: str


@query
def list_running_executions(*, conversation_id: str) -> list[RunningExecutionRow]:
    """Return the executions of a conversation that a live orchestrator holds in memory."""

"""The stored state that new code would inherit. `recibo doctor` reads it before a deploy, and so does a move."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import ExecutionIdRow
from recibo_platform.database.query import query


@query
def list_unsettled_executions() -> list[ExecutionIdRow]:
    """Return the executions that are unfinished, or have ended with an open call such as an undo."""


class GraphRow(NamedTuple):
    fingerprint: str
    version: str
    signature: str


@query
def list_graphs() -> list[GraphRow]:
    """Return every registered graph."""


class ExecutionHeadRow(NamedTuple):
    id: str
    flow: str
    fingerprint: str
    conversation_id: str
    head: str | None
    runs_graph: bool
    input: bytes | None


@query
def list_execution_heads(*, ids: list[str]) -> list[ExecutionHeadRow]:
    """Return the graph, root checkpoint and input of each execution in `ids`."""


class CheckpointProgressRow(NamedTuple):
    execution_id: str
    checkpoint_id: str
    pending: list[str]
    written: list[str]
    executed_nodes: list[str]
    inline_channels: list[str]


@query
def list_checkpoint_progress(*, thread_ids: list[str], checkpoint_ids: list[str]) -> list[CheckpointProgressRow]:
    """Return the pending channels and the executed nodes of each root checkpoint."""


class LiveCallRow(NamedTuple):
    id: str
    execution_id: str
    receipt: str
    is_open: bool
    is_undoable: bool
    is_replayed: bool
    input: bytes | None
    output: bytes | None
    serialized_value: bytes | None


@query
def list_live_calls(*, ids: list[str]) -> list[LiveCallRow]:
    """Return the calls that a worker may still receive, that may still be undone, or that a node will replay."""


class ResumeValueRow(NamedTuple):
    execution_id: str
    channel: str
    type: str
    blob: bytes | None
    is_root_channel: bool


@query
def list_resume_values(*, ids: list[str]) -> list[ResumeValueRow]:
    """Return the serialized values that resuming each execution would load."""

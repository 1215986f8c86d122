"""Starting, ending and reopening executions."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.queries.common_rows import AdvisoryLockRow, CallIdRow, ExecutionIdRow
from recibo_platform.database.query import query


class InsertedExecutionRow(NamedTuple):
    id: str
    owner: str | None
    """The orchestrator of an eager start. The next three columns and `incarnation` are null without one."""
    start_token: str | None
    fingerprint: str | None
    version: str | None
    created_at: float
    deadline: float | None
    incarnation: str | None


@query
def insert_executions(*, requests: str, payloads: bytearray, blocks: str) -> list[InsertedExecutionRow]:
    """Insert the JSON batch `requests`, and return the executions whose idempotency key is new."""


class EarlierRequestRow(NamedTuple):
    id: str | None
    request_digest: str | None


@query
def find_execution_by_request_key(*, key: str | None) -> list[EarlierRequestRow]:
    """Return the execution that has the idempotency key `key`. Its columns are null if it was erased."""


@query
def lock_conversation(*, conversation_id: str) -> list[AdvisoryLockRow]:
    """Lock a conversation until the end of the transaction."""


class LatestTurnRow(NamedTuple):
    flow: str
    turn: int
    tenant: str | None
    ancestor_flows: list[str] | None
    requested_by: str
    requested_via: str | None
    is_queue_full: bool


@query
def mark_latest_turn_followed(*, conversation_id: str, max_waiting_turns: int) -> list[LatestTurnRow]:
    """Mark the conversation's latest execution, so that its end starts the next one."""


class UnfinishedTurnRow(NamedTuple):
    id: str
    requested_by: str


@query
def list_unfinished_turns(*, conversation_id: str) -> list[UnfinishedTurnRow]:
    """Return the conversation's unfinished executions, in order."""


class ReceiptRow(NamedTuple):
    id: str
    receipt: str


@query
def list_receipts(*, id: str) -> list[ReceiptRow]:
    """Return the receipts of an execution's calls."""


@query
def promote_next_turn(*, conversation_id: str) -> list[ExecutionIdRow]:
    """Make the conversation's first unfinished execution runnable, from the state of its last completed one."""


class LockedExecutionRow(NamedTuple):
    status: str
    conversation_id: str
    turn: int | None
    followed: bool
    owner: str | None
    error: str | None
    attention: str | None
    ended_at: datetime | None
    undoes: bool
    undoing: str | None
    superseded: bool
    orphaned: bool
    parent: str | None
    traceparent: str
    tracestate: str | None
    requested_by: str
    events: int


@query
def lock_execution(*, id: str) -> list[LockedExecutionRow]:
    """Lock an execution until the end of the transaction, and return its state."""


class ExecutionLinksRow(NamedTuple):
    conversation_id: str
    ended_at: datetime | None
    parent: str | None
    origin: str | None


@query
def get_execution_links(*, id: str) -> list[ExecutionLinksRow]:
    """Return an execution's conversation, end time, parent call and fork origin."""


@query
def insert_event(*, id: str, type: str, detail: str) -> None:
    """Append an event to an execution's timeline."""


@query
def cancel_execution(*, error: str, id: str) -> None:
    """End an execution as cancelled, and revoke its fencing token."""


@query
def reopen_execution(*, released_call_ids: list[str], id: str) -> None:
    """Make a failed or stopped execution runnable again."""


@query
def list_calls_to_reopen(*, id: str, causes: list[str]) -> list[CallIdRow]:
    """Return the calls that a retry must reopen, given the calls in `causes` that failed the execution."""


@query
def mark_finalized(*, id: str, ended_at: datetime | None) -> None:
    """Clear `needs_finalization`, unless the execution has reopened or ended again since `ended_at`."""


class BacklogRow(NamedTuple):
    backlog: int


@query
def count_backlog(*, limit: int) -> list[BacklogRow]:
    """Count the runnable executions, queued calls and calls awaiting admission, each up to `limit`."""


class DueExecutionRow(NamedTuple):
    id: str
    conversation_id: str
    turn: int | None
    orphaned: bool
    is_past_deadline: bool | None


@query
def start_delayed_executions(*, ids: list[str]) -> list[DueExecutionRow]:
    """Make the due executions that are first in their conversation runnable, and return all due executions."""


@query
def clear_start_delay(*, id: str) -> None:
    """Make an execution due at its deadline instead of its start time."""

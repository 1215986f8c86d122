"""Reads and updates of calls, the outbox, and chunked payloads."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_platform.database.query import query, shared_read


class CallRow(NamedTuple):
    id: str
    receipt: str
    version: int
    is_queued: bool
    is_awaiting_admission: bool
    due_at: float | None
    opened_at: float
    now: float
    has_execution_ended: bool
    requested_by: str
    repeated_by: list[str] | None
    restores: list[float] | None
    created_at: float
    is_incarnation_current: bool
    worker_lease_expiry: float | None
    input_size: int
    is_encrypted: bool
    input: bytes | None
    quarantine_cause: str | None = None


@shared_read
@query
def load_calls(*, ids_with_input: list[str], max_inline_bytes: int, ids: list[str]) -> list[CallRow]:
    """Return the calls in `ids`, with the inputs of `ids_with_input` that fit in `max_inline_bytes`."""


class SavedCallRow(NamedTuple):
    id: str
    position: int | None
    previous_position: int
    owner: str | None
    token: str | None
    runnable: bool
    needs_finalization: bool
    is_standalone_call: bool
    now: float


@query
def save_calls(*, changes: str, payloads: bytearray, blocks: str, events: str) -> list[SavedCallRow]:
    """Save the JSON batch `changes` and its `events`, and return a row for each call that was saved."""


class DueWorkRow(NamedTuple):
    call_ids: list[str]
    unfinalized_ids: list[str]
    execution_ids: list[str]
    backlogged_capabilities: list[str]
    seconds_until_next: float | None


@query
def get_due_work(*, limit: int, capabilities: list[str]) -> list[DueWorkRow]:
    """Return up to `limit` ids for each kind of work that is due, and the time until more is due."""


@query
def list_open_calls(*, execution_id: str) -> list[CallIdRow]:
    """Return the unsettled calls of an execution."""


class QueueAgeRow(NamedTuple):
    name: str
    oldest_queued_at: float | None
    now: float


@query
def list_queue_ages(*, names: list[str]) -> list[QueueAgeRow]:
    """Return the time at which each capability's oldest outbox entry was queued."""


class RequeuedCallRow(NamedTuple):
    id: str
    receipt: str
    now: float


@query
def requeue_calls(*, name: str, queued_before: float, limit: int) -> list[RequeuedCallRow]:
    """Reset the queue time of outbox entries older than `queued_before`, so that they can be published again."""


@query
def list_abandoned_delegations(*, ids: list[str], name: str) -> list[CallIdRow]:
    """Return the delegations among a worker's running calls that have already settled."""


class UnconfirmedGrantRow(NamedTuple):
    id: str
    token: str


@query
def list_unconfirmed_grants(*, name: str, worker: str, running_ids: list[str], limit: int) -> list[UnconfirmedGrantRow]:
    """Return the active direct attempts of the lease `worker` that are not among `running_ids`."""


class CallInputRow(NamedTuple):
    input: bytes


@query
def get_call_input(*, id: str) -> list[CallInputRow]:
    """Return the input of a call."""


class ChunkRow(NamedTuple):
    data: bytes


@query
def read_input_chunk(*, chunk_index: int, encrypted_chunk_size: int, chunk_size: int, id: str) -> list[ChunkRow]:
    """Return one chunk of a call's input."""


@query
def save_output_chunk(*, call_id: str, token: str, offset: int, data: bytes) -> None:
    """Store one chunk of a large output."""


@query
def list_output_chunks(*, call_id: str, token: str) -> list[ChunkRow]:
    """Return the chunks that an attempt uploaded, in order."""


@query
def delete_obsolete_chunks() -> None:
    """Delete the chunks of settled calls, and all chunks older than a day."""

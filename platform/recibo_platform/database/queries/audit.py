"""The audit log and its queue."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query, shared_read


class LogStartRow(NamedTuple):
    is_started: bool


@query
def enqueue_audit_entries(*, secrets: bytearray, entries: str, lacks_signature: bool) -> list[LogStartRow]:
    """Queue complete entries, unless they lack a signature and a ledger has signed a tree head."""


class LockAttemptRow(NamedTuple):
    is_locked: bool


@query
def try_lock_audit_log() -> list[LockAttemptRow]:
    """Take the lock for appends until the end of the transaction, unless another transaction has it."""


class StoredHeadRow(NamedTuple):
    head: str | None
    frontier: str | None
    last_index: int | None


@query
def get_audit_head() -> list[StoredHeadRow]:
    """Return one row, with the latest signed tree head and the index of the last entry, if they exist."""


class BacklogRow(NamedTuple):
    entry_count: int
    oldest_seconds: float


@query
def get_audit_backlog() -> list[BacklogRow]:
    """Return the size and age of the queue, or zeros while the log is off."""


class QueuedRow(NamedTuple):
    subject: str
    id: int
    entry: str | None


@query
def lock_queued_entries(*, limit: int) -> list[QueuedRow]:
    """Lock and return the due rows of the queue that no removal has locked."""


@query
def postpone_queued_entries(*, keys: str) -> None:
    """Delay the queued rows that can't be appended now."""


@query
def append_audit_entries(*, keys: str, secrets: bytearray, entries: str, head: str, frontier: str) -> None:
    """Delete the queued rows `keys`, insert `entries`, and replace the head. An entry keeps its queued secret."""


class AuditedCallRow(NamedTuple):
    id: str
    name: str
    state: str
    receipt: str | None
    """None if the call doesn't exist."""
    opened_at: str | None
    settled_at: str | None
    flow: str | None
    tenant: str | None
    requested_by: str | None
    requested_via: str | None
    labels: str | None
    payload_count: int
    """The number of the following columns that are not null. An unreadable payload is returned as None too."""
    input: bytes | None
    requested: bytes | None
    output: bytes | None
    evidence: bytes | None


@shared_read
@query
def load_audited_calls(*, ids: list[str], max_bytes: int) -> list[AuditedCallRow]:
    """Return a row for each of `ids` in order, up to the one at which the payloads reach `max_bytes`."""


class QueuedSubjectRow(NamedTuple):
    subject: str


@query
def clear_queued_entries(*, keeps_actions: bool, execution_ids: list[str]) -> list[QueuedSubjectRow]:
    """Delete and return the executions' queued rows. With `keeps_actions`, a complete entry only loses its secret."""


class RemovedExecutionRow(NamedTuple):
    id: str
    flow: str
    tenant: str | None
    ancestor_flows: list[str] | None
    has_entries: bool
    missing_call_ids: list[str] | None
    """The calls that have entries, but no row."""


@query
def clear_entry_secrets(*, execution_ids: list[str]) -> list[RemovedExecutionRow]:
    """Delete the secrets of the executions' appended entries, and return the executions."""


class LeafRow(NamedTuple):
    entry_index: int
    subject: str
    at: str | None
    entry: str
    hashes: str


@query
def list_audit_leaves(*, after: int, limit: int) -> list[LeafRow]:
    """Return the entries that follow the index `after`."""


class SubtreeHashesRow(NamedTuple):
    entry_index: int
    hashes: str


@query
def list_subtree_hashes(*, indexes: list[int]) -> list[SubtreeHashesRow]:
    """Return the hashes of the complete subtrees that end with each of these entries."""


class SubjectRow(NamedTuple):
    subject: str
    needs_entry: bool
    """Whether it is a call in a state that the log must have."""
    is_relevant: bool
    """Whether it has entries, or is an effect or a question."""


@query
def list_audit_subjects(*, after: str, limit: int) -> list[SubjectRow]:
    """Return, in order, the ids of calls and the subjects of entries that follow `after`."""


class SubjectEntryRow(NamedTuple):
    subject: str
    entry_index: int | None
    """None for a queued row."""
    entry: str | None
    secret: bytes | None


@shared_read
@query
def list_subject_entries(*, subjects: list[str]) -> list[SubjectEntryRow]:
    """Return the appended entries of `subjects` in order, and then their queued rows."""


class ExportedEntryRow(NamedTuple):
    entry_index: int
    subject: str
    entry: str
    secret: bytes | None


@shared_read
@query
def list_exported_entries(
    *,
    cursor: int | None,
    since: float,
    execution_id: str | None,
    subjects: list[str] | None,
    tree_size: int,
    until: float,
    scope: str | None,
    limit: int,
) -> list[ExportedEntryRow]:
    """Return the entries in `scope` that follow the entry `cursor`, by time. `subjects` needs `execution_id`."""

"""The values that `recibo doctor`, the readiness probe and the metrics read."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class ServerSettingsRow(NamedTuple):
    version: int
    encoding: str
    fsync: str
    synchronous_commit: str
    full_page_writes: str
    synchronous_standby_names: str
    standby_count: int


@query
def get_server_settings() -> list[ServerSettingsRow]:
    """Return the PostgreSQL settings that affect durability."""


class FlowLoadRow(NamedTuple):
    name: str
    orchestrator_count: int
    runnable_count: int


@query
def list_flow_loads(*, names: list[str]) -> list[FlowLoadRow]:
    """Count the live orchestrators and the runnable executions of each flow."""


class CapabilityLoadRow(NamedTuple):
    name: str
    workers: int
    stalled_workers: int
    overdue: int
    running: int
    in_doubt: int
    queued: int
    oldest: float


@query
def list_capability_loads(*, names: list[str]) -> list[CapabilityLoadRow]:
    """Count the workers and calls of each capability. `oldest` is the longest queue wait, in seconds."""


class RestartingCapabilityRow(NamedTuple):
    name: str


@query
def list_restarting_capabilities(*, max_age_seconds: float) -> list[RestartingCapabilityRow]:
    """Return the capabilities of workers whose lease ended within `max_age_seconds`, with overdue handlers."""


class LockHolderRow(NamedTuple):
    pid: int
    transaction_id: str
    role: str | None
    application: str | None
    seconds: float | None
    """The age of the transaction, or None if this session's role may not read it."""
    tables: list[str]
    blocks_reads: bool


@query
def list_lock_holders() -> list[LockHolderRow]:
    """Return the transactions that lock rows or tables of Recibo against writes, and don't wait for a lock."""


class TotalsRow(NamedTuple):
    question_count: int
    dead_letter_count: int


@query
def get_totals() -> list[TotalsRow]:
    """Count the open questions, and all dead letters that were ever stored."""


class PingRow(NamedTuple):
    one: int


@query
def ping_server() -> list[PingRow]:
    """Check that the server responds."""

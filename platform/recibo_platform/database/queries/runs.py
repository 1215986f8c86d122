"""The runs of the Agent Server API."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


class InsertedRunRow(NamedTuple):
    created_at: datetime


@query
def insert_run(
    *,
    conversation_id: str,
    execution_id: str,
    segment: int,
    first_event: int,
    is_stateless: bool,
    details: bytes,
    has_webhook: bool,
    thread_metadata: str,
) -> list[InsertedRunRow]:
    """Insert a run, and merge `thread_metadata` into its thread's. Return no row if the segment exists."""


@query
def delete_run(*, conversation_id: str, execution_id: str, segment: int) -> None:
    """Delete the row of a run whose start or answer was rejected."""


@query
def mark_run_deleted(*, conversation_id: str, execution_id: str, segment: int) -> None:
    """Hide a run, and drop its details. Its execution is not changed."""


class ThreadQuestionRow(NamedTuple):
    call_id: str
    checkpoint_id: str | None
    """The thread's checkpoint under which the call, or the call that started its child execution, was made."""


@query
def list_thread_questions(*, conversation_id: str, excluded_name: str) -> list[ThreadQuestionRow]:
    """Return each question and approval that a conversation's executions, or their descendants, have ever opened."""


class RunRow(NamedTuple):
    execution_id: str
    segment: int
    flow: str
    status: str
    execution_status: str
    details: bytes | None
    created_at: datetime
    updated_at: datetime
    error: str | None
    attention: str | None
    first_event: int
    last_event: int | None
    """The `first_event` of the execution's next run."""
    has_started: bool
    is_resident: bool
    resumed_attempts: list[int] | None
    """The numbers of the `execution.resumed` events after `first_event`. Set only if `execution_id` was passed."""


@query
def list_runs(
    *,
    conversation_id: str,
    execution_id: str | None,
    segment: int | None,
    status: str | None,
    after_execution_id: str,
    after_segment: int,
    is_descending: bool,
    offset: int,
    limit: int,
) -> list[RunRow]:
    """Return a conversation's runs in the order of their executions' creation. A None matches every value."""


class UnfinishedExecutionRow(NamedTuple):
    id: str
    run_status: str
    attention: str | None
    events: int
    is_resident: bool
    undoes: bool
    tenant: str | None
    flow: str
    ancestor_flows: list[str] | None
    requested_by: str
    requested_via: str | None
    segment: int
    """The segment of its latest run."""


@query
def list_unfinished_executions(*, conversation_id: str) -> list[UnfinishedExecutionRow]:
    """Return a conversation's unfinished turns in order."""


class ActiveConversationRow(NamedTuple):
    conversation_id: str
    thread_id: str


@query
def list_active_conversations(*, tenant: str | None, scope: str | None) -> list[ActiveConversationRow]:
    """Return the conversations with an unfinished execution that the Agent Server API started."""


class ContextRow(NamedTuple):
    context: bytes | None


@query
def get_context(*, execution_id: str) -> list[ContextRow]:
    """Return an execution's own `CallerContext`."""


@query
def update_context(*, execution_id: str, context: bytes) -> None:
    """Replace an execution's `CallerContext`, which the next acquisition reads."""


class WebhookRow(NamedTuple):
    conversation_id: str
    execution_id: str
    segment: int
    webhook_failures: int
    thread_id: str


@query
def claim_webhooks(*, lease_seconds: float, limit: int) -> list[WebhookRow]:
    """Return the ended runs whose webhook is due, and postpone each by `lease_seconds`."""


@query
def schedule_webhook(
    *, conversation_id: str, execution_id: str, segment: int, delay_seconds: float | None, failure_count: int
) -> None:
    """Schedule a webhook's next attempt, or none if `delay_seconds` is None."""

"""The reads behind the API's responses."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import Literal, NamedTuple, TypedDict, Unpack

from recibo_contracts.events import EventType
from recibo_contracts.http import Status
from recibo_platform.database.query import query, shared_read


class ExecutionRow(NamedTuple):
    id: str
    conversation_id: str
    flow: str
    stored_status: str
    attention: str | None
    labels: str
    tenant: str | None
    ancestor_flows: list[str] | None
    requester_display_name: str | None
    requested_by: str
    requested_via: str | None
    traceparent: str
    created_at: datetime
    ended_at: datetime | None
    attention_receipt: str | None
    attention_call_id: str | None
    quarantine_cause: str | None
    has_no_orchestrator: bool | None
    priority: int
    streamed: bool
    parent: str | None
    forked_from: str | None
    start_at: datetime | None
    deadline: datetime | None
    fingerprint: str
    label_map: dict[str, str]
    version: str | None
    superseded: bool
    moves_to: str | None
    undo: Literal["running", "done"] | None
    error: str | None
    output: bytes | None
    status: Status


class ExecutionFilters(TypedDict, total=False):
    """Each key selects a condition in `execution_filters`. A condition whose value is `True` has no parameter."""

    ids: list[str]
    short_id: str
    latest_turn: str | None
    flow: str
    version: str
    version_span: Literal[True]
    conversation_id: str
    parent_id: str
    label: str
    label_prefix: str
    labels: str
    tenant: str
    scope: str | None
    since: float
    since_id: str
    until: float
    until_id: str
    cursor: str
    status: str
    stored_status: str
    unfinished: Literal[True]
    not_rejected: Literal[True]
    outdated: Literal[True]
    attention_candidates: Literal[True]
    needs_attention: Literal[True]


@query
def list_executions(*, with_output: bool, limit: int, **filters: Unpack[ExecutionFilters]) -> list[ExecutionRow]:
    """Return executions, newest first. This is a template, which `build_executions_query` completes for `filters`."""


class ExecutionCountRow(NamedTuple):
    execution_count: int


@query
def count_executions_needing_attention(*, with_output: bool, limit: int) -> list[ExecutionCountRow]:
    """Count the executions that need attention. This is a template, which takes a `list_executions` statement."""


class CallRecordRow(NamedTuple):
    id: str
    number: int
    receipt: str
    is_queued: bool
    input: bytes
    requested: bytes | None
    evidence: bytes | None
    output: bytes | None
    opened_at: datetime
    settled_at: datetime | None
    fills_page: bool
    key_owner_call_id: str | None
    is_key_undone: bool | None
    model_requests: list[str]


@query
def list_call_records(
    *, page_bytes: int, execution_id: str | None, after: int, limit: int, call_id: str | None
) -> list[CallRecordRow]:
    """Return the call `call_id`, or a page of the calls of `execution_id`."""


class QuestionRow(NamedTuple):
    id: str
    receipt: str
    input: bytes | None
    opened_at: datetime
    due_at: datetime | None
    requested_by: str
    requester_display_name: str | None
    tenant: str | None
    flow: str
    ancestor_flows: list[str] | None
    fills_page: bool
    schema: str | None
    input_schema: str | None
    now: datetime


@shared_read
@query
def list_questions(*, page_bytes: int, after: str, last: str, scope: str | None, limit: int) -> list[QuestionRow]:
    """Return a page of the open approvals and questions with ids between `after` and `last`."""


class TimelineRow(NamedTuple):
    number: int | None
    at: datetime | None
    type: EventType | None
    call_id: str | None
    detail: str | None
    is_complete: bool


@query
def list_events(*, after: int, limit: int, id: str) -> list[TimelineRow]:
    """Return an execution's events after the number `after`, or one row without an event if there are none."""


class EndedIdRow(NamedTuple):
    id: str


@query
def list_ended_ids(*, ids: list[str]) -> list[EndedIdRow]:
    """Return the ids in `ids` of executions that have ended and of calls that have settled."""


class ConversationRow(NamedTuple):
    flow: str
    state_of: str | None
    head: str | None
    is_busy: bool
    last_completed_id: str | None


@query
def get_conversation(*, conversation_id: str, at: str | None) -> list[ConversationRow]:
    """Return a conversation, the execution whose state to show, and the last completed execution up to that one."""


class TurnRow(NamedTuple):
    id: str
    turn: int
    input: bytes | None


@query
def list_turns(*, max_input_bytes: int, conversation_id: str, before: int, limit: int) -> list[TurnRow]:
    """Return the conversation's turns before the turn `before`, newest first."""


class ChannelValueRow(NamedTuple):
    name: str
    inline: str | None
    type: str | None
    blob: bytes | None


@query
def list_channel_values(*, conversation_id: str, head: str | None) -> list[ChannelValueRow]:
    """Return the channels of the root checkpoint `head`."""

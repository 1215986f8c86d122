"""The inbox, and each person's past decisions."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_contracts.calls.models import WaitReason
from recibo_contracts.http.inbox import InboxOrder, WaitingFor
from recibo_platform.database.query import query, shared_read


class InboxRow(NamedTuple):
    ids: list[str]
    """The page. `sort_keys` and `waiting_for` have an element for each id."""
    sort_keys: list[float]
    waiting_for: list[WaitingFor]
    match_count: int
    my_count: int
    flows: list[str]
    names: list[str]
    non_ascii_names: list[str]
    """The voters and excluded requesters of the questions that have a name that is not ASCII."""


@query
def query_inbox(
    *,
    scope: str | None,
    hidden_ids: str | None,
    matching_ids: str | None,
    flow: str | None,
    name: str | None,
    wait_reason: WaitReason | None,
    labels: str | None,
    grants: list[str] | None,
    voter_names: list[str],
    waiting_for: WaitingFor | None,
    order: InboxOrder,
    cursor_key: float,
    cursor_id: str,
    limit: int,
) -> list[InboxRow]:
    """Return one row with a page and the counts of the open questions in `scope`.

    The lists of ids are separated by commas. A filter that is None excludes nothing, and `grants` is None for a
    principal who has every role.
    """


class QuestionAudienceRow(NamedTuple):
    id: str
    tenant: str | None
    flow: str
    ancestor_flows: list[str] | None
    grants: list[str]


@query
def list_questions_of_executions(*, scope: str | None) -> list[QuestionAudienceRow]:
    """Return the open questions whose execution is in `scope`."""


class SearchedCallRow(NamedTuple):
    id: str
    is_match: bool
    """Whether the statement has found every word. It then omits `text` and the payloads."""
    text: str
    input: bytes | None
    """Like `evidence`, it is None if `payload_bytes` exceeds `max_bytes`, or if it can't be decrypted."""
    evidence: bytes | None
    payload_bytes: int
    has_evidence: bool


@shared_read
@query
def list_searched_questions(
    *,
    scope: str | None,
    flow: str | None,
    name: str | None,
    wait_reason: WaitReason,
    labels: str | None,
    patterns: list[str],
    after: str,
    limit: int,
    max_bytes: int,
) -> list[SearchedCallRow]:
    """Return the open questions in `scope` that match the filters, in the order of their ids.

    It omits a question whose content is plain ASCII, unless that matches all the lower-case LIKE `patterns`.
    """


@shared_read
@query
def list_searched_calls(*, ids: list[str], max_bytes: int | None) -> list[SearchedCallRow]:
    """Return the payloads of the calls `ids`, each with an empty `text`."""


class QuestionDetailRow(NamedTuple):
    id: str
    receipt: str
    opened_at: datetime
    due_at: float | None
    has_execution_ended: bool
    undo_state: str | None
    tenant: str | None
    flow: str
    ancestor_flows: list[str] | None
    labels: str
    requested_by: str
    requested_via: str | None
    requester_display_name: str | None


@query
def list_question_details(*, ids: list[str]) -> list[QuestionDetailRow]:
    """Return the calls `ids` with their executions, and without their payloads."""


class DatabaseTimeRow(NamedTuple):
    seconds: float


@query
def get_database_time() -> list[DatabaseTimeRow]:
    """Return the Unix time of the clock by which questions expire."""


class SmallInputRow(NamedTuple):
    id: str
    name: str
    input: bytes | None


@shared_read
@query
def list_small_inputs(*, ids: list[str], max_bytes: int) -> list[SmallInputRow]:
    """Return the inputs of the calls `ids`. An input that is larger than `max_bytes` is None."""


class AttentionCandidateRow(NamedTuple):
    id: str
    search_text: str
    call_ids: list[str]
    fork_attention: str | None
    """The attention, if its reason may be `forked`. SQL can't parse one whose message has a NUL."""


@query
def list_attention_candidates(*, scope: str | None, with_search_text: bool) -> list[AttentionCandidateRow]:
    """Return every execution in `scope` that needs attention, oldest first."""


@query
def insert_decision(
    *, call_id: str, principal: str, tenant: str | None, approved: bool | None, comment: str | None
) -> None:
    """Record a vote or an answer. `tenant` is that of the principal."""


class DecisionRow(NamedTuple):
    number: int
    call_id: str
    at: datetime
    approved: bool | None
    comment: str | None


@query
def list_decisions(*, principals: list[str], tenant: str | None, before: int, limit: int) -> list[DecisionRow]:
    """Return the decisions of one person, who has the names `principals`, newest first."""

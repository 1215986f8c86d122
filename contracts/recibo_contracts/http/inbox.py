"""The inbox: what waits for a person, and what became of that person's decisions."""

from datetime import datetime
from typing import Any, Literal

from recibo_contracts.calls.models import CallState
from recibo_contracts.errors import Failure, FrozenModel
from recibo_contracts.http.base import Page
from recibo_contracts.http.calls import DecisionRecord
from recibo_contracts.http.executions import Execution

MAX_SUMMARY_PAYLOAD_BYTES = 16 * 1024
"""A list omits a larger input."""

QuestionKind = Literal["approval", "question"]
WaitingFor = Literal["me", "others"]
InboxOrder = Literal["oldest", "newest", "expiry"]
QuestionStatus = Literal["open", "approved", "rejected", "answered", "expired", "cancelled"]


class CallPreview(FrozenModel):
    id: str
    name: str
    payload: Any
    """The effect's input, or the question."""
    is_payload_omitted: bool
    """Whether `payload` is None because it is too large, or can't be decrypted."""


class QuestionSummary(CallPreview):
    execution_id: str
    flow: str
    tenant: str | None
    labels: dict[str, str]
    kind: QuestionKind
    requested_by: str
    requester_display_name: str | None
    opened_at: datetime


class InboxItem(QuestionSummary):
    roles: tuple[str, ...]
    vote_count: int
    needed: int
    expires_at: datetime | None
    waiting_for: WaitingFor
    """`me` if the caller has one of `roles`, has not voted yet, and is not excluded as the requester."""


class Inbox(Page[InboxItem]):
    total: int
    """The number of matching items on all pages."""
    unsearched_count: int = 0
    """The number of other items that may match `search`, because their input or evidence can't be decrypted."""
    counts: dict[WaitingFor, int]
    """The value that `total` would have with each value of the filter `waiting_for`."""
    flows: tuple[str, ...]
    """The flows of all open items that the caller may read, regardless of the filters."""
    names: tuple[str, ...]
    """Likewise, the names of the effects and questions."""


class AttentionItem(FrozenModel):
    execution: Execution
    call_ids: tuple[str, ...]
    """The calls that are in doubt or have an alert, in the order in which `execution.attention` presents them."""
    first_call: CallPreview | None
    effect_name: str | None = None
    """For a stopped fork, the name of the effect or child flow that it requests with another input."""


class AttentionList(Page[AttentionItem]):
    total: int
    unsearched_count: int = 0
    """The number of other items that may match `search`, because their input or evidence can't be decrypted."""


class QuestionOutcome(QuestionSummary):
    """The current state of an approval or a question, open or not."""

    status: QuestionStatus
    decision: DecisionRecord | None
    """The answer, or the vote that decided the approval."""
    votes: tuple[DecisionRecord, ...]
    state: CallState
    """The state of the call. An approved effect may still fail, or be in doubt."""
    error: Failure | None
    is_undone: bool


class PastDecision(FrozenModel):
    """One of the caller's votes or answers, even if an edit or a retry has cleared it since."""

    at: datetime
    approved: bool | None
    """None for an answer."""
    comment: str | None
    outcome: QuestionOutcome

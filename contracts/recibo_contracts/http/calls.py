"""Request and response bodies for calls."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from recibo_contracts.calls.models import AttemptOutcome, CallKind, CallState, WaitReason
from recibo_contracts.errors import Failure, FailureCategory, FrozenModel
from recibo_contracts.http.base import Body, OnBehalfOfBody
from recibo_contracts.ids import Label, Labels, Priority
from recibo_contracts.reserved_labels import ALLOW_RESERVED_LABELS, find_reserved_label_error


class StartCall(OnBehalfOfBody):
    input: Any
    conversation_id: Label | None = None
    labels: Labels = {}  # noqa: RUF012
    priority: Annotated[Priority, Field(strict=True)] = 0
    """Queued work with a higher priority is dispatched first. A value above 0 needs `operator` or `integration`."""

    @field_validator("labels")
    @classmethod
    def _reject_reserved_labels(cls, labels: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        if info.context is not ALLOW_RESERVED_LABELS and (error := find_reserved_label_error(labels)):
            raise ValueError(error)
        return labels


class Resolution(Body):
    outcome: Literal["applied", "not_applied"]
    output: Any = None
    attempts: Annotated[int, Field(strict=True)] | None = None
    """The call's `attempts` when the target was checked. If the call was sent again since, the resolution is rejected.
    `not_applied` requires this field if the call was declared not applied before."""


class AttemptRecord(FrozenModel):
    worker: str
    lookup: bool
    started_at: datetime
    ended_at: datetime | None
    outcome: AttemptOutcome | None
    category: FailureCategory | None
    message: str | None
    cleared_by: str | None


class DecisionRecord(FrozenModel):
    by: str
    display_name: str | None = None
    via: str | None
    at: datetime
    approved: bool | None
    comment: str | None


class Fallback(FrozenModel):
    """An engine that the gateway skipped, and the reason."""

    engine: str
    reason: str


class ModelRequestRecord(FrozenModel):
    """One request through the gateway. Tokens and cost are None where nothing was spent, or the amount is unknown."""

    at: datetime
    attempt: int
    operation: Literal["chat", "embeddings"]
    engine: str
    model: str | None = None
    source: Literal["provider", "journal", "cache"] = "provider"
    fallbacks: tuple[Fallback, ...] = ()
    retries: int = 0
    """The number of times that the gateway resent the request to an engine after a failure."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    usd: Decimal | None = None
    seconds: float | None = None
    """None while the request is in progress."""
    error: str | None = None


class CallRecord(FrozenModel):
    """A call's receipt."""

    id: str
    execution_id: str
    kind: CallKind
    name: str
    node: str | None
    parent_call_id: str | None = None
    """The delegation whose specialist requested this effect or question."""
    tool_name: str | None = None
    """The specialist's tool that requested this call."""
    tool_call_id: str | None = None
    """The model's id for the call of that tool."""
    state: CallState
    waits_for: WaitReason | Literal["worker", "time"] | None
    attempts: int
    history: tuple[AttemptRecord, ...]
    model_requests: tuple[ModelRequestRecord, ...]
    input: Any
    requested_input: Any
    """The input that the graph requested, if an approver edited the input."""
    evidence: Any = None
    """The `evidence` that was passed to `perform`."""
    revision: int
    output: Any
    error: Failure | None
    idempotency_key: str
    decision: DecisionRecord | None
    votes: tuple[DecisionRecord, ...]
    settled_by: str | None
    """The principal who resolved the call."""
    reuses: str | None
    """The call whose result this call reused: the holder of its business key, or the matching call before a fork."""
    key_holder: str | None = None
    """The call whose business key or result this call waits for, or that caused its `key_conflict` failure."""
    key_undone: bool = False
    """Whether the business key is still held by an undone effect, which is this call or `key_holder`."""
    key_released_by: str | None = None
    undoes: str | None
    child_id: str | None
    alert: str | None
    opened_at: datetime
    settled_at: datetime | None

"""Request and response bodies for executions."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, Field, StrictBool, StringConstraints, model_validator

from recibo_contracts import limits
from recibo_contracts.durations import PositiveSeconds, Seconds
from recibo_contracts.errors import Failure, FrozenModel
from recibo_contracts.http.base import Body, OnBehalfOfBody
from recibo_contracts.http.calls import StartCall
from recibo_contracts.http.waits import Wait
from recibo_contracts.ids import ExecutionId, Label, Labels, Name
from recibo_contracts.tenants import Tenant

Status = Literal["queued", "running", "waiting", "needs_attention", "completed", "failed", "cancelled"]

IfBusy = Literal["queue", "reject", "cancel"]

ShortId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{6,28}$")]
ExecutionIds = Annotated[list[ExecutionId], Field(min_length=1, max_length=1000)]

ENDED: frozenset[Status] = frozenset({"completed", "failed", "cancelled"})


class Start(StartCall):
    delay: Seconds | None = None
    start_at: AwareDatetime | None = None
    deadline: PositiveSeconds | None = None
    """The time after its start at which the execution is cancelled."""
    context: dict[str, Any] = {}  # noqa: RUF012
    """Fields of the graph's `runtime.context`. The graph trusts them, so they need the role `integration`."""
    if_busy: IfBusy = "queue"
    """What happens if the conversation has unfinished executions: wait for them, get 409, or cancel them."""
    stream: StrictBool = False
    """Whether to publish the execution's tokens and updates."""

    @model_validator(mode="after")
    def _validate_start_time(self) -> Self:
        if self.start_at and self.delay is not None:
            raise ValueError("give `delay` or `start_at`, not both")
        if self.start_at and abs(self.start_at.timestamp() - time.time()) > limits.MAX_DURATION_SECONDS:
            raise ValueError("`start_at` is more than ten years away")
        return self


class Selection(Body):
    """A filter for executions. An execution must match every field that is set."""

    status: Status | None = None
    flow: Label | None = None
    version: Label | None = None
    conversation_id: Label | None = None
    """A conversation of `tenant`, or else of the caller's tenant."""
    tenant: Tenant | None = None
    labels: Labels = {}  # noqa: RUF012
    parent_id: ExecutionId | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    ids: ExecutionIds | None = None
    short_id: ShortId | None = None
    """The last 6 or more characters of an id."""
    waiting_for: Name | None = None
    """A capability. One of the execution's calls must be queued for it, or be waiting for its next attempt."""


class Fork(Body):
    checkpoint_id: Label | None = None
    """Required, unless `input` is set."""
    repeat_effects: StrictBool = False
    """Apply effects again, although the source execution or another of its forks may have applied them."""
    input: Any = None
    """Replaces the source's input. The fork then runs from the start."""
    state: dict[Label, Any] = {}  # noqa: RUF012
    """An update of the checkpoint's state. It passes through the fields' reducers, as a node's update does."""

    @property
    def has_input(self) -> bool:
        return "input" in self.model_fields_set

    @model_validator(mode="after")
    def _validate_changes(self) -> Self:
        if self.has_input == (self.checkpoint_id is not None):
            raise ValueError("give either `checkpoint_id`, or an `input` with which to run from the start")
        if self.has_input and self.state:
            raise ValueError("`state` updates a checkpoint, so it can't be combined with `input`")
        return self


class Retry(Body):
    release: StrictBool = False
    """Resume an execution that the nondeterminism check stopped, although that may apply a second effect."""
    reuse: StrictBool = False
    """Give a repeated request the earlier result, and send nothing. Only for the attention reason `repeated`."""


class Signal(OnBehalfOfBody):
    payload: Any = None


AttentionReason = Literal[
    "in_doubt",
    "alert",
    "diverged",
    "contract_changed",
    "no_host",
    "crashing",
    "undo_failed",
    "key_cycle",
    "forked",
    "repeated",
    "withdrawn",
    "quarantined",
]


class Action(FrozenModel):
    """One way to resolve an `Attention`. It has a description, a command or both."""

    description: str | None = None
    """The purpose or precondition of `command`, or a manual step if there is no command."""
    command: str | None = None
    """A CLI command. An upper-case word such as `JSON` is a placeholder."""
    consequence: str | None = None
    """What happens after the action, if `description` does not state it."""


class Attention(FrozenModel):
    """Why an execution needs a person, and what that person can do."""

    reason: AttentionReason
    message: str
    next_step: str
    """`actions` as text."""
    actions: tuple[Action, ...] = ()
    """The alternative ways to continue. Empty if release 0.1.0 stored the attention: show `next_step` instead."""
    calls: tuple[str, ...] = ()
    held_call: str | None = None
    """For the reason `repeated`, the id that the repeated request will have. That call does not exist yet."""

    @classmethod
    def from_actions(
        cls,
        *,
        reason: AttentionReason,
        message: str,
        actions: Sequence[Action],
        calls: tuple[str, ...] = (),
        held_call: str | None = None,
    ) -> Self:
        """Return an attention whose `next_step` is generated from `actions`, so that the two always agree."""
        next_step = ""
        for action in actions:
            if next_step:
                next_step += ". " if action.description else ", or: "
            next_step += ": ".join(filter(None, (action.description, action.command)))
            if action.consequence:
                next_step += f". {action.consequence}"
        return cls(
            reason=reason,
            message=message,
            next_step=next_step,
            actions=tuple(actions),
            calls=calls,
            held_call=held_call,
        )


class Execution(FrozenModel):
    execution_id: str
    conversation_id: str
    flow: str
    version: str | None = None
    """None until the execution has started."""
    moves_to: str | None = None
    """The flow's current version, if the execution runs on another graph and is neither completed nor cancelled."""
    status: Status
    output: Any = None
    """Omitted from list responses."""
    error: Failure | None = None
    attention: Attention | None = None
    undo: Literal["running", "done"] | None = None
    waits: tuple[Wait, ...] = ()
    """What an unfinished execution waits for. Only lists of executions and of conversations have this."""
    labels: dict[str, str]
    priority: int = 0
    streamed: bool = False
    parent_id: str | None = None
    ancestor_flows: tuple[str, ...] = ()
    """The flows of the execution's ancestors, from the root. A grant for one of them includes this execution."""
    forked_from: str | None = None
    superseded: bool = False
    """Whether a later fork shares the execution's effects, in which case the execution can't be retried."""
    start_at: datetime | None = None
    deadline: datetime | None = None
    trace_id: str
    trace_url: str | None = None
    tenant: str | None = None
    requested_by: str
    requester_display_name: str | None = None
    requested_via: str | None = None
    """The integration that started the execution on behalf of `requested_by`."""
    created_at: datetime
    ended_at: datetime | None = None


class Checkpoint(FrozenModel):
    id: str
    step: int
    next: tuple[str, ...]
    """The nodes that run after this checkpoint."""
    at: datetime

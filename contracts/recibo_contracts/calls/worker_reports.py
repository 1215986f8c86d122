"""The state machine's inputs from workers: policies, claims and reports. `messages` embeds them in NATS messages."""

from typing import Annotated, Literal

from pydantic import Field

from recibo_contracts import limits
from recibo_contracts.calls.models import AttemptOutcome, CallPolicy, RemoteTask
from recibo_contracts.errors import FailureCategory, FrozenModel
from recibo_contracts.ids import CallId, Token

BoundedText = Annotated[str, Field(max_length=limits.MAX_MESSAGE_CHARS)]
BoundedSeconds = Annotated[float, Field(ge=0, le=limits.MAX_DURATION_SECONDS)]
PayloadSize = Annotated[int, Field(ge=0, le=limits.MAX_PAYLOAD_BYTES)]


class WorkerPolicy(FrozenModel):
    """The call kind and the policy in the worker's own copy of the contract."""

    kind: Literal["delegation", "effect"]
    policy: CallPolicy
    has_lookup: bool = False
    is_transactional: bool = Field(default=False, exclude_if=lambda is_transactional: not is_transactional)
    """Whether the handler commits an idempotency record with its writes, and its lookup fences earlier attempts."""


class WorkerHealth(FrozenModel):
    overdue_count: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """The handlers that still run, and occupy a slot, although their attempts have timed out."""
    is_stalled: bool = False
    """Whether the worker's event loop is stalled, so that it takes no work."""


class Claim(FrozenModel):
    """A worker's request to run one attempt of `call`. The worker generates `token`, which identifies the attempt."""

    call: CallId
    token: Token


class AttemptReport(Claim):
    """The outcome of an attempt."""

    outcome: AttemptOutcome
    output: str | None = None
    output_size: PayloadSize = 0
    """The size in bytes of an output that was uploaded in chunks."""
    category: FailureCategory | None = None
    message: BoundedText = ""
    final: bool = False
    """Whether the error is non-retryable."""
    retry_after: BoundedSeconds = 0
    """For a deferred attempt, the delay in seconds before the next attempt."""
    never_started: bool | None = None
    """Whether the handler did not start, and never will. The ledger accepts such a report even after its timeout."""
    traceparent: BoundedText | None = None
    traceback: Annotated[str, Field(max_length=limits.MAX_TRACEBACK_CHARS)] | None = None


class ProgressReport(Claim):
    """A progress message from a running attempt."""

    number: Annotated[int, Field(ge=1, lt=2**53)]
    """The sequence number within the attempt, from 1. The ledger uses it to ignore a resent report."""
    message: BoundedText
    remote_task: RemoteTask | None = None
    """The remote task to store in the receipt, so that later attempts can resume it."""

"""The messages with which a specialist's attempt requests effects and questions, which are its nested calls."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recibo_contracts import limits
from recibo_contracts.calls.models import CallPolicy, UndoSpec
from recibo_contracts.calls.worker_reports import BoundedText, PayloadSize
from recibo_contracts.errors import Failure, FrozenModel
from recibo_contracts.ids import CallId, Name, Token, compute_call_id, get_execution_id, hash_parts
from recibo_contracts.messages import BusMessage

NestedCallKind = Literal["effect", "question"]
NestedCallAction = Literal["list", "open", "poll", "suspend", "report_divergence", "report_invalid_result"]


class NestedCall(FrozenModel):
    """An effect or a question, as a specialist requests it. Each schema is JSON text."""

    kind: NestedCallKind
    name: Name
    identity: Token
    """The digest of the canonical input."""
    index: Annotated[int, Field(ge=0)]
    """The number of identical requests that the attempt has made before this one."""
    policy: CallPolicy
    output_schema: str
    input: str | None = None
    """None if the input was uploaded in chunks."""
    input_size: PayloadSize = 0
    evidence: str | None = None
    """None if the effect has no evidence, or if that was uploaded in chunks."""
    evidence_size: PayloadSize = 0
    input_schema: str | None = None
    key: Token | None = None
    format_1_identity: Token | None = None
    undo: UndoSpec | None = None
    undo_schemas: tuple[str, ...] = ()
    repeatable: bool = False
    from_model: bool = False
    tool_name: BoundedText | None = None
    tool_call_id: BoundedText | None = None

    @model_validator(mode="after")
    def _validate_durations(self) -> Self:
        """The ledger computes due times from these durations, in statements that also save other calls."""
        for policy in (self.policy, self.undo.policy) if self.undo else (self.policy,):
            durations = (
                policy.timeout,
                policy.backoff,
                policy.expires,
                policy.settles_within,
                policy.rule and policy.rule.escalate_after,
            )
            if policy.attempts < 1 or not all(0 <= (value or 0) <= limits.MAX_DURATION_SECONDS for value in durations):
                raise ValueError("a duration or the attempt limit of the policy is out of range")
        return self

    def compute_id(self, parent_call_id: str) -> str:
        """Return the call's id, which is the same in every attempt. Ids are stored, so its parts must not change."""
        parts = (self.kind, self.name, self.identity, self.key or "", str(self.index))
        return compute_call_id(get_execution_id(parent_call_id), "nested", parent_call_id, *parts)


class NestedCallRequest(BusMessage):
    """A request of the attempt `token` of the delegation `call`. Every action is idempotent.

    - `list` returns the delegation's recorded nested calls.
    - `open` opens `nested_call` unless it exists, and then polls it.
    - `poll` returns the results of `call_ids`.
    - `suspend` polls `call_ids`. If none has settled, it ends the attempt until one does.
    - `report_divergence` stops the execution, because the attempt did not request the recorded `call_ids`.
    - `report_invalid_result` stops the execution, because the result of `call_ids` is invalid for the worker's type.
    """

    call: CallId
    token: Token
    action: NestedCallAction
    nested_call: NestedCall | None = None
    call_ids: Annotated[tuple[CallId, ...], Field(max_length=limits.MAX_NESTED_CALLS)] = ()
    message: BoundedText = ""
    """For `report_invalid_result`, the validation error."""


class RecordedCall(FrozenModel):
    """A nested call of an earlier attempt. A new call of the same name must wait until it is requested again."""

    id: CallId
    name: str
    may_be_applied: bool = False
    """Whether every new effect, and the attempt's result, must wait too."""


class NestedResult(FrozenModel):
    """The result of a nested call. A payload with a size and no text must be downloaded in chunks."""

    call: CallId
    error: Failure | None = None
    reused: bool = False
    output: str | None = None
    output_size: int = 0
    edited_input: str | None = None
    edited_input_size: int = 0


class NestedCallResponse(BusMessage):
    has_attempt_ended: bool = False
    """Whether the attempt is suspended or no longer awaited, so that its handler must stop."""
    usage_error: BoundedText | None = None
    """Why the ledger refused the request. The attempt must fail."""
    recorded_calls: tuple[RecordedCall, ...] = ()
    results: tuple[NestedResult, ...] = ()
    """The results of some of the polled calls that have settled: as many as fit in the message."""
    is_long_wait: bool = False
    """Whether every polled call waits for a person or is in doubt."""


def compute_evidence_upload_id(nested_call_id: str) -> str:
    """Return the id under which a nested call's evidence is uploaded, as its input is under `nested_call_id`."""
    return compute_call_id(get_execution_id(nested_call_id), "evidence", nested_call_id)


def compute_upload_token(attempt_token: str, nested_call_id: str) -> str:
    """Return the token under which the chunks of a nested call's input are stored."""
    return hash_parts("input", attempt_token, nested_call_id)

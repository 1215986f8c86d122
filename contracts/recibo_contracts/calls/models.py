"""The stored record of a call (`Receipt`) and its in-memory wrapper (`Call`). `state_machine` has the transitions.

In `Receipt` and the classes in it, a field's alias, or else its name, is its key in the stored JSON. Those keys must
not change, and a receipt must be serialized with `by_alias=True`.
Timestamps are Unix seconds on the database's clock.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.kinds import CallKind as CallKind
from recibo_contracts.config.base import Breaker, Budget, Retry
from recibo_contracts.errors import Failure, FailureCategory, FrozenModel, UsageError
from recibo_contracts.events import EventType
from recibo_contracts.ids import hash_parts

CallState = Literal["pending", "running", "in_doubt", "completed", "failed", "cancelled"]
WaitReason = Literal["key", "approval", "answer", "signal", "child", "nested"]
AttemptOutcome = Literal["succeeded", "failed", "not_applied", "unknown", "deferred", "not_found", "abandoned"]
type KeyCycle = tuple[tuple[str, str], ...]
"""The ids of each waiting call and of its key's owner. Each owner's execution is blocked by the next waiting call."""
WithdrawalState = Literal["active", "revoked", "overruled"]

SETTLED_STATES: frozenset[CallState] = frozenset({"completed", "failed", "cancelled"})
ALL_ROLES = "*"
ALL_FLOWS = "*"
INTEGRATION_ROLE = "integration"
"""The role of a caller that may act on behalf of a named person."""


class Principal(FrozenModel):
    """An authenticated caller."""

    name: str
    roles: tuple[str, ...]
    """Each grant is `ROLE`, which applies to every flow, or `ROLE:FLOW`."""
    via: str | None = None
    """The name of the integration that acts on behalf of this principal."""
    tenant: str | None = None
    """The only tenant that the principal can access. `None` sets no such limit."""
    display_name: str | None = None
    """A readable name from the identity provider. It is not unique, so nothing is decided by it."""
    alternate_name: str | None = None
    """The name that another claim of the person's JWT gives. Approvals treat both names as one person."""

    def has_name(self, name: str | None) -> bool:
        """Return whether `name` may denote this principal's person. Logins and email addresses ignore case."""
        return name is not None and normalize_name(name) in map(normalize_name, self.list_names())

    def list_names(self) -> tuple[str, ...]:
        return (self.name, self.alternate_name) if self.alternate_name else (self.name,)

    def has_any_role(self, roles: tuple[str, ...]) -> bool:
        """Return whether the principal has one of `roles` for every flow, or the wildcard role."""
        return ALL_ROLES in self.roles or any(role in self.roles for role in roles)

    def has_any_grant(self, roles: tuple[str, ...]) -> bool:
        """Return whether the principal has one of `roles` for at least one flow."""
        return bool(self.get_granted_flows(roles))

    def get_granted_flows(self, roles: tuple[str, ...]) -> frozenset[str]:
        """Return the flows for which the principal has one of `roles`, or a set that contains only `ALL_FLOWS`."""
        if roles and self.has_any_role(roles):
            return frozenset({ALL_FLOWS})
        flows = (grant[len(role) + 1 :] for grant in self.roles for role in roles if grant.startswith(f"{role}:"))
        return frozenset(flows) - {ALL_FLOWS, ""}

    def resolve_roles(self, flows: Iterable[str]) -> Principal:
        """Return the principal with the roles that apply to an execution. `flows` has its flow and its ancestors'."""
        roles = expand_grants(self.roles, flows)
        return self if roles == self.roles else self.model_copy(update={"roles": roles})


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def expand_grants(grants: tuple[str, ...], flows: Iterable[str]) -> tuple[str, ...]:
    """Return `grants`, and the role of each `ROLE:FLOW` whose flow is in `flows`.

    The grants themselves remain, because the name of an approval's role may contain a colon.
    """
    roles = (grant.removesuffix(f":{flow}") for flow in flows for grant in grants)
    return grants + tuple(dict.fromkeys(role for role in roles if role not in grants and role != ALL_ROLES))


class ApprovalRule(FrozenModel):
    """The requirements of an approval other than its roles and its expiry, which are in `CallPolicy`."""

    count: int = 1
    """The number of distinct approvers that are required."""
    excludes_requester: bool = False
    threshold: tuple[str, Decimal] | None = None
    """The dotted path of an input field, and the amount below which no approval is required."""
    editable: tuple[str, ...] = ()
    escalate_after: float | None = None
    """The seconds after which the roles in `escalate_to` may also vote."""
    escalate_to: tuple[str, ...] = ()


class CallPolicy(FrozenModel):
    """The timeout, retry and approval settings of a call. Durations are in seconds.

    The orchestrator stores the graph's policy in the receipt, and a worker sends its own policy with each claim.
    """

    timeout: float = 60
    attempts: int = 3
    backoff: float = 1
    idempotent_for: float = 0
    """How long the external system deduplicates requests by idempotency key."""
    settles_within: float | None = None
    """How long after an attempt's deadline the external system may still apply the request."""
    roles: tuple[str, ...] = ()
    """The roles that may approve the call or answer the question. A call without roles needs no approval."""
    expires: float | None = None
    """How long an approval, a question, a signal wait or a timer stays open."""
    rule: ApprovalRule | None = None
    budget: Budget | None = None
    breaker: Breaker | None = None


class PolicyRule(FrozenModel):
    """The settings of a `recibo.Policy` that apply to effects, in a form that a receipt can store."""

    calls: tuple[str, ...] | None = None
    allow: tuple[str, ...] | None = None
    timeout: float | None = None
    retry: Retry | None = None
    budget: Budget | None = None
    breaker: Breaker | None = None
    approval: CallPolicy | None = None
    """Only its `roles`, `expires` and `rule` apply."""

    def matches_call(self, name: str) -> bool:
        return self.calls is None or name in self.calls

    def merge_into_call_policy(self, name: str, call_policy: CallPolicy) -> CallPolicy:
        """Return `call_policy` with these settings. Raise `UsageError` if it already requires another approval."""
        changes: dict[str, Any] = self.retry.model_dump() if self.retry else {}
        if self.timeout is not None:
            changes["timeout"] = self.timeout
        if self.budget:
            changes["budget"] = self.budget.limit_to(call_policy.budget)
        if self.breaker:
            changes["breaker"] = self.breaker
        if approval := self.approval:
            approval_fields = {"roles": approval.roles, "expires": approval.expires, "rule": approval.rule}
            changes |= approval_fields
            if call_policy.roles and call_policy != call_policy.model_copy(update=approval_fields):
                raise UsageError(f"'{name}' has an approval already. Leave it out of the policy's `calls`.")
        return call_policy.model_copy(update=changes)


class NestedCallRules(FrozenModel):
    """The rules that were active at a delegation. The ledger applies them to the effects that it requests."""

    policies: tuple[PolicyRule, ...] = ()
    time_limit: float | None = None
    """The time limit of the enclosing plan in seconds, which caps the expiry of an approval."""
    forbids_effects: bool = False
    lists_effects: bool = False
    """Whether the specialist's entry listed effects."""
    is_from_tool: bool = False
    """Whether a model's tool call made the delegation. The model may ask twice, so its effects are deduplicated."""


@dataclass(slots=True)
class Attempt:
    """One granted claim of a call, identified by the fencing token `token`."""

    token: str
    worker: str
    started: float
    deadline: float
    lookup: bool = False
    """Whether the attempt only queries the external system for the outcome of an earlier attempt."""
    ended: float | None = None
    outcome: AttemptOutcome | None = None
    """`None` while the attempt is active."""
    category: FailureCategory | None = None
    message: str | None = None
    counts_toward_limit: Annotated[bool, Field(alias="spent")] = True
    """Whether the attempt counts toward `CallPolicy.attempts`. Reopening the call resets this to `False`."""
    final: bool = False
    """Whether the handler reported a non-retryable error."""
    last_progress_number: Annotated[int | None, Field(alias="notes")] = None
    """The sequence number of the last recorded progress report."""
    cleared_by: str | None = None
    """The operator or lookup that declared this attempt not applied, after its outcome was `unknown`."""
    is_direct: Annotated[bool | None, Field(alias="direct")] = None
    """Whether an orchestrator granted the attempt without a claim, so that its worker may not have received it."""
    is_unreported: Annotated[bool | None, Field(alias="unreported")] = None
    """Whether the ledger ended the attempt without its worker's report, so that its handler may not have started."""
    is_transactional: Annotated[bool | None, Field(alias="transactional")] = None
    """The value of `WorkerPolicy.is_transactional` in the attempt's claim."""
    traceback: str | None = None
    """The handler's traceback. Only the latest attempt that reported one keeps it, which bounds the receipt's size."""


@dataclass(slots=True)
class Decision:
    """A principal's answer to a question, or vote on an approval."""

    by: Principal
    at: float
    approved: bool | None = None
    comment: str | None = None
    input_digest: str | None = None
    used: bool = False
    """Whether a claim has been granted under this approval. A used approval no longer expires."""
    escalated: bool = False
    """Whether the vote was cast after the approval was escalated."""


@dataclass(slots=True)
class ApprovalState:
    """The votes and edits of an approval. They are retained after the approval is decided."""

    schema: str | None = None
    """The digest of the JSON Schema against which an edited input is validated."""
    exempt: bool = False
    """Whether the input's amount is below the threshold, so that the graph's rule requires no vote."""
    votes: list[Decision] = field(default_factory=list)
    """The approving votes for the current revision of the input."""
    revision: int = 0
    """The number of times that the input was edited or reverted."""
    edited: list[str] = field(default_factory=list)
    """The names of the edited fields."""
    escalated: bool = False
    worker_policy: CallPolicy | None = None
    """The approval rule of a worker that required more than the stored votes. It applies to further votes."""
    other_votes: list[Decision] | None = None
    """Votes for the current input that don't count under `worker_policy`."""


class UndoSpec(FrozenModel):
    """The effect that compensates for another effect."""

    name: str
    policy: CallPolicy
    output_schema: str
    takes: Literal["input", "output", "both"]
    """The part of the compensated effect that becomes the undo's input."""
    input_schema: str | None = None
    """The digest of the input's JSON Schema, if approvers may edit the input."""


class RemoteTask(FrozenModel):
    """The task that a remote agent runs for a call. A later attempt resumes it instead of starting another."""

    number: int = 1
    """Part of the A2A message id. It is incremented only when a task has ended without a usable result."""
    id: Annotated[str, StringConstraints(max_length=1024, pattern=r"^[^\x00-\x1f]+$")] | None = None

    def create_successor(self) -> RemoteTask:
        return RemoteTask(number=self.number + 1)


class EnclosingSpan(FrozenModel):
    """The span of a node or a tool call that made a call. Any process can export it from this record."""

    id: str
    parent_id: str
    name: str
    started_at: float
    attributes: dict[str, str]


def compute_idempotency_key(call_id: str, name: str, key: str | None, key_generation: int | None) -> str:
    """Return the key that a call sends to its target. `key` is the digest of its business key."""
    if not key:
        return call_id
    return hash_parts("key", name, key, *([str(key_generation)] if key_generation else []))


def build_undo_input(input_source: str, input: bytes, output: bytes) -> bytes:
    """Return the JSON input of an undo, from the compensated effect's JSON. `input_source` is `UndoSpec.takes`."""
    return {"input": input, "output": output}.get(input_source) or b'{"input":%b,"output":%b}' % (input, output)


@dataclass(slots=True)
class Receipt:
    """The stored record of one call.

    The order of the fields is the order of the keys in the stored JSON. A field's alias is its stored key.
    The JSON omits default values at every level, so a default is part of the stored format.
    """

    # Every kind of call.
    id: str
    kind: CallKind
    name: str
    conversation_id: str
    traceparent: str
    policy: CallPolicy
    tracestate: str | None = None
    node: str | None = None
    schema: str | None = None
    """The digest of the JSON Schema against which the output is validated."""

    # Effects and children: the business key and the identity of the input.
    key: str | None = None
    """The digest of the business key."""
    key_generation: int | None = None
    """How often the business key had been released when this call acquired it. `None` means zero."""
    key_released_by: str | None = None
    key_cycle: KeyCycle | None = None
    """The deadlock that this call is part of, starting with its own wait."""
    conflicts_with: str | None = None
    """The owner of the business key, if this call failed with `key_conflict`."""
    input_digest: str | None = None
    """The digest that binds votes to the input. With a business key, it is the format 1 identity of the input."""
    input_identity: str | None = None
    """The identity of the requested input, for an effect or a child. Format 1 did not store it."""
    key_schema: str | None = None
    """The digest of the input's schema, if an owner of the key in format 1 must be compared by value."""

    # Every kind of call: the current state.
    state: CallState = "pending"
    wait_reason: Annotated[WaitReason | None, Field(alias="hold")] = None
    """What the call is blocked on. It is `None` for a call that is not blocked, and for a timer."""
    expires_at: float | None = None
    """When a signal wait, or a granted approval that no claim has used, expires."""
    reopened_at: float | None = None

    # Delegations and effects: attempts.
    attempts: list[Attempt] = field(default_factory=list)
    input_memory_bytes: int | None = None
    """The memory that a worker needs for the requested input, if that is too large for one message."""
    has_lookup: bool = False
    lookups: int = 0
    """The number of lookup attempts that have ended since the unknown attempts were last cleared."""

    # Approvals, questions and operators' resolutions.
    approval_state: Annotated[ApprovalState | None, Field(alias="ballot")] = None
    """It is `None` if neither the graph nor a worker requires an approval."""
    decision: Decision | None = None
    """The answer to the question, or the vote that decided the approval."""
    resolved_by: str | None = None

    # Effects and children: result reuse and compensation.
    reused_call_id: Annotated[str | None, Field(alias="shares")] = None
    """The id of the call whose result this call reuses: the owner of its business key, or an earlier identical
    call, such as the matching call of the execution that was forked."""
    awaited_duplicate: bool | None = None
    """Whether this call waited for an identical call. If so, the rejection or expiry of that call's approval fails
    this call too."""
    undo: UndoSpec | None = None
    undoes: str | None = None
    """The id of the call that this call compensates for. An undo runs although its execution has ended."""

    # Children.
    child: str | None = None
    """The id of the child execution."""
    labels: dict[str, str] | None = None
    """The labels of the child execution, in addition to those that it inherits."""
    needs_child_retry: Annotated[bool | None, Field(alias="revives")] = None
    """Whether the child execution must be retried: the call was reopened, and the retry has not happened yet."""

    # Delegations and effects: agents and tool calls.
    remote_task: RemoteTask | None = None
    has_output_validation: Annotated[bool | None, Field(alias="judged")] = None
    """Whether the graph validates the output, and so may reject or replace it. The agent's memory then contains only
    the output that the graph records as accepted."""
    repeatable: bool | None = None
    """The value of `Effect.repeatable`."""
    from_model: bool | None = None
    """Whether this is a model's tool call, so that a model may be shown its input, output and error."""

    # Delegations, and the effects and questions that their specialists request, which are nested calls.
    nested_rules: NestedCallRules | None = None
    has_nested_calls: bool | None = None
    awaited_call_ids: tuple[str, ...] | None = None
    """The nested calls whose first result resumes this delegation. If empty, a retry of the execution resumes it."""
    pending_error: Failure | None = None
    """The failure that this delegation records once its nested calls have settled."""
    parent_call_id: str | None = None
    """The delegation that requested this call."""
    tool_name: str | None = None
    tool_call_id: str | None = None
    """The model's id of the tool call that requested this call."""

    # Every kind of call: tracing, storage format, withdrawal and errors.
    enclosing_spans: tuple[EnclosingSpan, ...] | None = None
    """The node and tool spans around the call, outermost first. It is `None` unless spans are exported."""
    format: int | None = None
    """The storage format of the orchestrator that allocated its id. Format 1 did not set this field."""
    withdrawal: WithdrawalState | None = None
    """Set when the node cancelled its `await` of this call. The node may make the call again once this is `revoked`
    (the node raised an exception) or `overruled` (an operator retried the execution)."""
    alert: str | None = None
    """A message for operators. It is cleared when an operator acknowledges it."""
    error: Failure | None = None

    @property
    def idempotency_key(self) -> str:
        return compute_idempotency_key(self.id, self.name, self.key, self.key_generation)

    def has_same_input(self, other: Receipt) -> bool:
        """Return whether two calls with a business key were requested with equal inputs."""
        if self.input_identity and other.input_identity:
            return self.input_identity == other.input_identity
        return self.input_digest == other.input_digest

    @property
    def revision(self) -> int:
        return self.approval_state.revision if self.approval_state else 0

    @property
    def needs_approval(self) -> bool:
        return self.approval_state is not None and (
            not self.approval_state.exempt or self.approval_state.worker_policy is not None
        )

    @property
    def may_have_side_effects(self) -> bool:
        """Whether the call may have changed an external system."""
        has_started_effect = KIND_TRAITS[self.kind].can_be_in_doubt and self.attempts
        return bool((has_started_effect and self.state not in ("failed", "cancelled")) or self.child)

    @property
    def active_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].outcome is None else None

    @property
    def unknown_attempts(self) -> list[Attempt]:
        """The attempts that may have been applied, and that no lookup or operator has declared not applied."""
        return [attempt for attempt in self.attempts if attempt.outcome == "unknown" and not attempt.cleared_by]

    @property
    def attempt_count(self) -> int:
        """The number of attempts, excluding lookups and deferred attempts."""
        return sum(not attempt.lookup and attempt.outcome != "deferred" for attempt in self.attempts)

    @property
    def remaining_attempt_count(self) -> int:
        counted_attempts = [attempt for attempt in self.attempts if attempt.counts_toward_limit]
        return 0 if any(attempt.final for attempt in counted_attempts) else self.policy.attempts - len(counted_attempts)

    @property
    def is_possible_poison_message(self) -> bool:
        """Whether one attempt remains and the previous attempt lost its worker, which the call may have crashed."""
        return bool(self.attempts) and self.attempts[-1].category == "worker_lost" and self.remaining_attempt_count == 1


@dataclass(frozen=True, slots=True)
class RestoreInfo:
    """Describes an execution that was restored from a backup, and may have made calls that the backup lacks."""

    restored_at: float
    first_restored_at: float
    """When the execution was first restored. Only a call that was opened earlier is certain to have its original id."""
    call_opened_at: float
    execution_created_at: float


@dataclass(slots=True)
class Call:
    """A snapshot of a call, read at the database time `now`, and the unsaved changes to it."""

    receipt: Receipt
    now: float = 0
    due_at: float | None = None
    """When the ledger next passes the call to `state_machine.process_due_call`."""
    is_queued: bool = False
    """Whether a worker may claim the call. The queued calls are the outbox."""
    has_execution_ended: bool = False
    """Whether the call's execution has ended, so that no new work may start."""
    restore: RestoreInfo | None = None
    input: bytes | None = None
    """The input, if it was loaded. For a claim it is loaded unless it is large."""
    requester: str = ""
    """The name of the principal that started the execution."""
    repeated_by: Sequence[str] = ()
    """The names of the principals that forked the execution, or an ancestor, with `repeat_effects`."""
    reverts_edits: bool = False
    """Whether saving the call replaces the edited input with the input that the graph requested."""
    output: bytes | None = None
    edited_input: bytes | None = None
    """The input that replaces the stored input when the call is saved."""
    is_modified: bool = False
    events: list[tuple[EventType, dict[str, Any]]] = field(default_factory=list)

    @property
    def is_abandoned(self) -> bool:
        """Whether no node awaits the result. Such a call gets an attempt only to resolve an unknown outcome."""
        return self.has_execution_ended or self.receipt.withdrawal == "active"

    def advance_time(self, elapsed_seconds: float) -> None:
        """Add `elapsed_seconds` to `now`, for a snapshot that was cached instead of read again."""
        self.now += elapsed_seconds

    def record_event(self, event: EventType, detail: dict[str, Any] | None = None) -> None:
        """Add a timeline event, which is saved with the call."""
        self.is_modified = True
        self.events.append((event, {"kind": self.receipt.kind, "name": self.receipt.name, **(detail or {})}))

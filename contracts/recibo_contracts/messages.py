"""The NATS messages and their subjects.

A reader rejects a message with an unknown version, and ignores unknown fields. Payloads are embedded in a message as
JSON text. A payload that is too large for that is sent as `PayloadChunk` messages.
"""

import hmac
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from recibo_contracts import limits
from recibo_contracts.calls.kinds import CallKind
from recibo_contracts.calls.models import CallState, RemoteTask
from recibo_contracts.calls.worker_reports import AttemptReport as AttemptReport
from recibo_contracts.calls.worker_reports import BoundedText, PayloadSize
from recibo_contracts.calls.worker_reports import Claim as Claim
from recibo_contracts.calls.worker_reports import ProgressReport as ProgressReport
from recibo_contracts.calls.worker_reports import WorkerHealth as WorkerHealth
from recibo_contracts.calls.worker_reports import WorkerPolicy as WorkerPolicy
from recibo_contracts.errors import Failure, FrozenModel
from recibo_contracts.ids import CallId, ExecutionId, Name, Token, hash_parts
from recibo_contracts.run_config import AuthUser, RunConfig

SCHEMA_VERSION: Literal[1] = 1
MAX_MEMORY_CHARS = 16_000
DELEGATION_HEADERS = (
    "traceparent",
    "tracestate",
    "Recibo-Schema-Version",
    "Recibo-Conversation-Id",  # Percent-encoded.
    "Recibo-Execution-Id",
    "Recibo-Delegation-Id",
)

_OmittedIfNone = Annotated[str | None, Field(exclude_if=lambda value: value is None)]
BATCH_SIZE_CONSTRAINT = Field(max_length=limits.MAX_ITEMS_PER_MESSAGE)


def format_worker_lease_id(capability: str, worker: str) -> str:
    return f"{capability}/{worker}"


@dataclass(frozen=True)
class Subjects:
    """The NATS subjects of one workspace. A worker's permissions are derived from its capability's name alone."""

    workspace: str

    @property
    def stream_name(self) -> str:
        return f"recibo-{self.workspace}"

    @property
    def mark_stream_name(self) -> str:
        return f"recibo_marks-{self.workspace}"

    def get_mark_subject(self, database_id: str) -> str:
        """Return the subject of a database's high-water mark."""
        return f"recibo.{self.workspace}.mark.{database_id}"

    def get_work_subject(self, capability: str) -> str:
        return f"recibo.{self.workspace}.work.{capability}"

    def get_ledger_subject(self, capability: str, verb: str, replica: str | None = None) -> str:
        return f"recibo.{self.workspace}.ledger.{capability}.{verb}" + (f"-{replica}" if replica else "")

    def get_inbox_prefix(self, capability: str) -> str:
        return f"recibo.{self.workspace}.inbox.{capability}"

    def get_worker_subject(self, capability: str, verb: str, worker: str) -> str:
        """Return the subject on which one worker receives direct grants or acknowledgements."""
        return f"{self.get_inbox_prefix(capability)}.{verb}.{worker}"

    def get_validation_subject(self, flow: str) -> str:
        return f"recibo.{self.workspace}.vet.{flow}"

    def get_stream_subject(self, execution_id: str) -> str:
        return f"recibo.{self.workspace}.live.{execution_id}"

    def get_notification_subject(self, topic: str) -> str:
        return f"recibo.{self.workspace}.hint.{topic}"


class WireModel(FrozenModel):
    """A model whose fields may have another name on the wire, which is their alias."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class BusMessage(WireModel):
    """The base class of top-level messages. `v` is the schema version."""

    v: Literal[1]


class Delegation(BusMessage):
    """Announces a queued call. The input is sent in the `Grant`, so no message can replace an approved input."""

    call: CallId
    queued_at: float
    is_possible_poison_message: Annotated[bool, Field(alias="suspect")] = False
    """Whether the call may be a poison message. A worker runs one such call at a time, so that a call that crashes
    workers does not exhaust the attempts of other calls."""
    input_memory_bytes: Annotated[int, Field(ge=0)] = 0
    """The memory that a worker reserves for a large input before its claim."""


class InvalidMessage(FrozenModel):
    """A message that a worker could not parse. The ledger stores it as a dead letter."""

    reason: BoundedText
    sample: BoundedText


class WorkerSyncRequest(BusMessage):
    """A batch of a worker's claims and reports. The worker resends it unchanged until the ledger responds."""

    worker: Token
    worker_policy: Annotated[WorkerPolicy, Field(alias="terms")]
    """The worker's own policy, which the ledger checks for each claim."""
    claims: Annotated[tuple[Claim, ...], BATCH_SIZE_CONSTRAINT] = ()
    possible_poison_token: Annotated[Token | None, Field(alias="suspect")] = None
    """The token of the only claim for which the worker accepts a possible poison message."""
    progress: Annotated[tuple[ProgressReport, ...], BATCH_SIZE_CONSTRAINT] = ()
    reports: Annotated[tuple[AttemptReport, ...], BATCH_SIZE_CONSTRAINT] = ()
    invalid_messages: Annotated[tuple[InvalidMessage, ...], BATCH_SIZE_CONSTRAINT, Field(alias="unreadable")] = ()
    """The messages that the worker could not parse."""


class Grant(Claim, WireModel):
    """The ledger's permission to run one attempt, with the call's input."""

    conversation_id: str
    attempt: int
    lookup: bool
    idempotency_key: str
    deadline: float
    seconds_left: float
    input: str | None
    input_size: PayloadSize
    remote_task: RemoteTask | None = None
    is_last_attempt: Annotated[bool, Field(alias="last")] = False
    """Whether this is the call's last attempt."""
    deferral_count: Annotated[int, Field(alias="waits")] = 0
    """The number of the call's recent attempts that were deferred."""
    has_nested_calls: bool = False
    """Whether an earlier attempt has requested an effect or asked a question."""


class WorkerSyncResponse(BusMessage):
    """Confirms that a `WorkerSyncRequest` is committed. A claim that has no grant here was rejected."""

    grants: tuple[Grant, ...] = ()
    replica: Token | None = None
    """The id of the ledger replica that responded. Only it subscribes to the subjects that end in `-{replica}`."""
    has_backlog: bool = False
    """Whether calls of the capability wait for admission. The worker then offers no credits, so none is overtaken."""
    deferred_calls: tuple[CallId, ...] = ()
    """The calls that are locked or quarantined. Their reports were not recorded, so the worker resends them later."""
    quarantined_calls: tuple[CallId, ...] = ()
    """The `deferred_calls` that are quarantined. They need an operator's repair, so a drain does not wait for them."""


class DirectGrant(BusMessage):
    """An orchestrator's grant of a call's first attempt. It is sent after the commit that stores the attempt."""

    grant: Grant
    kind: CallKind
    orchestrator: Token
    granted_at: float
    """A lower bound of the attempt's start, on the clock of `WorkerCredits.clock`."""
    expects_result: bool = False
    """Whether the orchestrator records a success itself. Otherwise the worker reports it to the ledger."""
    input_memory_bytes: Annotated[int, Field(ge=0)] = 0
    """The memory that a worker reserves for a large input."""


class WorkerCredits(BusMessage):
    """A worker's offer of free slots. It goes to all orchestrators periodically, and to one when its grants end."""

    worker: Token
    credits: Annotated[int, Field(ge=0)]
    """How many more direct grants the receiver may send. This replaces the worker's earlier offers."""
    clock: float
    """The worker's monotonic time in seconds."""
    worker_policy: WorkerPolicy | None = None
    """Set in the periodic offer."""
    results: Annotated[tuple[AttemptReport, ...], BATCH_SIZE_CONSTRAINT] = ()
    """Successes of the receiver's grants. The worker retains each until a `ResultAcknowledgement` lists it."""


class ResultAcknowledgement(BusMessage):
    """An orchestrator's response to `WorkerCredits.results`, by attempt token."""

    committed_tokens: tuple[Token, ...] = ()
    declined_tokens: tuple[Token, ...] = ()
    """The results that the worker must report to the ledger."""


class WorkerContract(WireModel):
    """The policy and the JSON Schemas with which a worker serves its capability."""

    worker_policy: Annotated[WorkerPolicy, Field(alias="terms")]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


class HeartbeatRequest(BusMessage):
    """Renews a worker's lease, and so confirms that it will report on every attempt that it was granted."""

    worker: Token
    running: tuple[Claim, ...] = ()
    contract: WorkerContract | None = None
    health: WorkerHealth | None = None
    """None if the worker has always been healthy."""
    is_shutting_down: Annotated[bool, Field(alias="leaving")] = False
    """Whether the worker is shutting down, so that its lease ends immediately."""


class HeartbeatResponse(BusMessage):
    cancelled_tokens: Annotated[tuple[Token, ...], Field(alias="stop")] = ()
    """The tokens of the attempts whose results are no longer awaited."""
    lease_seconds: Annotated[float, Field(alias="lease")]
    """The lease duration in seconds."""
    unconfirmed_grants: tuple[Claim, ...] = ()
    """The worker's active direct attempts that its heartbeat did not list. It reports those that it never received."""


class PayloadChunk(BusMessage):
    """Part of a large payload. On the wire, `data` follows the message's JSON and a zero byte.

    From a worker, a chunk without `data` requests part of the input, and a chunk with `data` uploads part of the
    output.
    """

    call: CallId
    token: Token
    offset: PayloadSize
    is_quarantined: bool | None = None
    """In a reply, True means that the call is quarantined and nothing was transferred. Only a request that sets this
    to False gets such a reply, because a worker of an older release would take it for a success."""
    nested_call: CallId | None = None
    """If set, the chunk is part of this nested call of the delegation `call`, and an upload is part of its input."""
    nested_part: Literal["input", "output"] = "input"
    """The payload of `nested_call` that a download requests."""
    data: Annotated[SkipJsonSchema[bytes], Field(exclude=True)] = b""


class Remembered(FrozenModel):
    """One entry of an agent's memory: a prompt and the agent's answer."""

    prompt: Annotated[str, Field(max_length=MAX_MEMORY_CHARS)]
    answer: Annotated[str, Field(max_length=MAX_MEMORY_CHARS)]


class MemoryRequest(BusMessage):
    """Reads the latest `turns` entries of an agent's memory in the conversation, or stores the entry `save`."""

    call: CallId
    token: Token
    turns: Annotated[int, Field(ge=0, le=limits.MAX_MEMORY_TURNS)] = 0
    save: Remembered | None = None


class MemoryResponse(BusMessage):
    turns: tuple[Remembered, ...] = ()
    """The entries, oldest first."""


class CallerContext(FrozenModel):
    """The stored source of a graph's context, apart from the caller's name.

    The orchestrator validates it against the graph's context schema.
    """

    roles: tuple[str, ...] = ()
    fields: dict[str, Any] = {}  # noqa: RUF012
    format: int | None = None
    """The storage format of the API that accepted it. Format 1 did not set this field."""
    config: Annotated[RunConfig | None, Field(exclude_if=lambda value: value is None)] = None
    user: Annotated[AuthUser | None, Field(exclude_if=lambda value: value is None)] = None
    """None unless the project's `Auth` authenticated the caller."""


class InputValidationRequest(BusMessage):
    """The API's request that an orchestrator run a flow's custom validators on an input and a context."""

    input: str
    caller: str = ""
    context: CallerContext = CallerContext()


class InputValidationResponse(BusMessage):
    error_message: Annotated[BoundedText | None, Field(alias="problem")] = None
    """The validation error's message, or `None` if the input and the context are valid."""
    invalid_fields: tuple[BoundedText, ...] = ()
    """The dotted paths of the fields that `problem` reports."""


class StreamMessage(BusMessage):
    """One frame of a streamed execution. It is neither stored nor resent."""

    run: int
    """Increases whenever an orchestrator acquires the execution, so that a reader can ignore a previous owner."""
    number: int
    """The sequence number within the run, from 0, so that a reader can detect lost messages."""
    resumed: bool = False
    last: bool = False
    frame: str | None = None
    """A frame of the HTTP API's stream."""


class CallResult(FrozenModel):
    """The fields of a settled call that the orchestrator needs to resume its execution."""

    call: CallId
    position: int
    kind: CallKind
    name: str
    state: CallState
    opened_at: float
    settled_at: float
    output: str | SkipJsonSchema[bytes] | None = None
    """JSON. An output that is too large for a message stays UTF-8, because a string can take four times the memory."""
    error: Failure | None = None
    input: str | None = None
    """The input of an effect, if an approver edited it."""
    reused: bool = False
    """Whether the output is that of another call, so that no request was sent for this call."""
    parent_call_id: _OmittedIfNone = None
    """For a nested call, the delegation that requested it."""
    tool_name: _OmittedIfNone = None
    tool_call_id: _OmittedIfNone = None


class ResultNotification(WireModel):
    """An execution's results after position `after`. If `results` is empty, the orchestrator queries PostgreSQL."""

    execution: ExecutionId
    after: int
    results: tuple[CallResult, ...] = ()
    mac: Annotated[str, Field(alias="seal")] = ""
    """The message authentication code from `compute_results_mac`."""


def compute_results_mac(lease_token: str, after: int, results: tuple[CallResult, ...]) -> str:
    """Return the message authentication code of a `ResultNotification`.

    The key is the execution's lease token, which only PostgreSQL clients can read. Access to NATS is therefore not
    enough to forge a result.
    """
    return hash_parts(lease_token, str(after), *[result.model_dump_json() for result in results])


class AssignedExecution(FrozenModel):
    """A new execution that was inserted with an owner. It has what the owner would otherwise acquire."""

    id: ExecutionId
    fingerprint: str
    created_at: float
    requested_by: str
    traceparent: str
    tracestate: str | None = None
    priority: int = 0
    is_awaited: bool = False
    """Whether a request waits for the output, which the owner then sends as a `CompletedExecution`."""
    input: str | None = None
    """None, like `context`, if the two are too large for the message."""
    context: str | None = None
    incarnation: str | None = None
    conversation_id: str | None = None
    """The caller's id for the conversation, if that is not the execution's id."""
    tenant: str | None = None


class EagerStart(BusMessage):
    """Tells an orchestrator to run the executions that the API has inserted for it."""

    executions: Annotated[tuple[AssignedExecution, ...], BATCH_SIZE_CONSTRAINT]
    mac: str
    """The message authentication code from `compute_start_mac`."""


def is_equal_mac(received_mac: str, expected_mac: str) -> bool:
    return hmac.compare_digest(received_mac.encode(), expected_mac.encode())


def compute_start_mac(start_token: str, executions: tuple[AssignedExecution, ...]) -> str:
    """Return the message authentication code of an `EagerStart`. Only PostgreSQL clients can read `start_token`."""
    return hash_parts(start_token, "start", *[execution.model_dump_json() for execution in executions])


class CompletedExecution(FrozenModel):
    """The committed output of an execution that a request waits for."""

    id: ExecutionId
    output: str
    ended_at: float
    mac: str
    """The message authentication code from `compute_output_mac`."""

    def has_valid_mac(self, start_token: str | None) -> bool:
        return start_token is not None and is_equal_mac(
            self.mac, compute_output_mac(start_token, self.id, self.output, self.ended_at)
        )


def compute_output_mac(start_token: str, execution_id: str, output: str, ended_at: float) -> str:
    """Return the message authentication code of a `CompletedExecution`."""
    return hash_parts(start_token, "output", execution_id, output, repr(ended_at))


class Notification(BusMessage):
    """Announces a change in PostgreSQL. Notifications only reduce latency: polling finds the same changes."""

    result_notifications: Annotated[tuple[ResultNotification, ...], Field(alias="wakes")] = ()
    """The new results, for the orchestrator that owns their executions."""
    ended_ids: Annotated[tuple[ExecutionId | CallId, ...], Field(alias="ended")] = ()
    """The ids of the executions and calls that have ended, for long polls."""
    completed_executions: tuple[CompletedExecution, ...] = ()
    """The outputs of some of `ended_ids`."""
    call_durations: dict[Name, tuple[float, ...]] = {}  # noqa: RUF012
    """For the ledger's metrics: the seconds of each call whose result an orchestrator recorded, by capability."""

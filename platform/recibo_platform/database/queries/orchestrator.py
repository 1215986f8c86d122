"""The statements that orchestrators run to acquire, resume and commit executions."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query, shared_read


class CommittedExecutionRow(NamedTuple):
    id: str
    runnable: bool
    needs_finalization: bool
    now: float
    awaiting_admission_ids: list[str] | None
    last_result_position: int
    reserved_position: int | None
    has_alert: bool
    """Whether the execution has completed with a call that is in doubt or has an alert."""


@query
def commit_executions(
    *,
    commits: str,
    payloads: bytearray,
    blocks: str,
    windows: str,
    checkpoints: str,
    blobs: str,
    writes: str,
    calls: str,
    done: str,
) -> list[CommittedExecutionRow]:
    """Write checkpoints, calls and events, and return the executions whose fencing token was valid."""


@query
def set_result_positions(*, results: str) -> None:
    """Give completed calls the positions with which their graphs received them, if their fencing tokens are valid."""


class AcquiredExecutionRow(NamedTuple):
    id: str
    token: str
    conversation_id: str
    fingerprint: str
    is_first_run: bool
    heads: str
    takeovers: int
    traced: int
    released: list[str] | None
    traceparent: str
    tracestate: str | None
    priority: int
    has_inherited_calls: bool
    streamed: bool
    run_number: int
    requested_by: str
    is_child: bool
    is_restored: bool
    follows_failed_turn: bool
    context: bytes | None
    incarnation: str | None
    input: bytes | None


@shared_read
@query
def acquire_executions(*, graphs: str, limit: int, owner: str, token: str) -> list[AcquiredExecutionRow]:
    """Assign up to `limit` runnable executions of `graphs` to the orchestrator `owner`."""


class ExecutionInputRow(NamedTuple):
    input: bytes
    context: bytes


@query
def get_execution_input(*, id: str) -> list[ExecutionInputRow]:
    """Return an execution's input and caller context. A child has the context of its root execution."""


class JournalRow(NamedTuple):
    token: str | None
    last_result_position: int
    id: str | None
    receipt: str | None
    task: str | None
    position: int | None
    in_step: bool | None
    serialized_value: bytes | None
    output: bytes | None
    input: bytes | None
    edited_input: bytes | None
    opened_at: float | None
    settled_at: float | None


@query
def read_journal(*, step: str | None, encrypted_prefix_size: int, after_position: int, id: str) -> list[JournalRow]:
    """Return the calls of `step` and the results after `after_position`, or else one row without a call."""


class SubgraphHeadRow(NamedTuple):
    checkpoint_id: str


@query
def get_subgraph_head(*, thread_id: str, namespace: str) -> list[SubgraphHeadRow]:
    """Return the latest checkpoint of a subgraph."""


class StepRunRow(NamedTuple):
    task_id: str
    path: str
    nodes: list[str]


@query
def list_step_runs(*, thread_id: str, head: str) -> list[StepRunRow]:
    """Return the subgraph checkpoints and finished @tasks of the root step that starts at the checkpoint `head`."""


class OwnedExecutionRow(NamedTuple):
    id: str
    token: str
    last_result_position: int
    unstarted_seconds: float | None
    """The age of an eager start that has no commit yet."""


@query
def list_owned_executions(*, owner: str) -> list[OwnedExecutionRow]:
    """Return the executions that the orchestrator `owner` has acquired."""


class InheritedCallRow(NamedTuple):
    id: str
    receipt: str | None
    input: bytes | None


@query
def list_inherited_calls(*, id: str) -> list[InheritedCallRow]:
    """Return the calls that a fork inherited and has not reused yet. A call that is no longer stored has only an id."""

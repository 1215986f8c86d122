"""Response bodies for debugging: steps, node outcomes, tracebacks, model exchanges and the origin of a fork."""

from datetime import datetime
from typing import Any, Literal

from recibo_contracts.errors import FrozenModel
from recibo_contracts.http.summaries import GraphTopology

NodeOutcome = Literal["completed", "recovered", "failed", "interrupted", "running", "stopped", "pending", "inherited"]
"""`recovered`: the node raised an exception, and its error handler completed.
`stopped`: the execution stopped for an operator before the node finished, and a retry continues it.
`interrupted`: the execution ended while the node ran. `pending`: the node is next, and has not started.
`inherited`: the node completed before the checkpoint from which the execution was forked."""


class ExecutionGraph(GraphTopology):
    """Empty for a call with no graph."""

    pending: tuple[str, ...] = ()
    """The nodes that the execution is running, or in which it stopped."""
    visited: tuple[str, ...] = ()
    """The nodes that the execution has reached."""
    outcomes: dict[str, NodeOutcome] = {}  # noqa: RUF012
    """The latest outcome of each node that was reached."""


class StateChange(FrozenModel):
    field: str | None
    """None if the state is not a mapping."""
    kind: Literal["added", "replaced", "appended", "written"]
    """`written`: `value` was passed to the field's reducer, whose result is not stored."""
    value: Any
    """The new value or, for `appended`, the new items."""
    previous_value: Any = None
    """Set for `replaced`."""


class Step(FrozenModel):
    """One superstep of the root graph."""

    number: int
    checkpoint_id: str
    """The checkpoint before the step. A fork from it runs the step again."""
    nodes: dict[str, NodeOutcome]
    """`__start__` applies the input. A step that only updates the state has no node."""
    changes: tuple[StateChange, ...] | None = None
    """None in a list that was requested without changes."""


class StepState(Step):
    state: Any
    """The state after the step or, if the step has not finished, before it."""
    is_finished: bool


class CallTraceback(FrozenModel):
    call_id: str
    name: str
    traceback: str | None
    """That of the latest attempt whose handler raised an exception."""


class HandledError(FrozenModel):
    """An exception that a node of the root graph raised, and that was passed to its error handler."""

    node: str
    step: int
    traceback: str


class ForkEffects(FrozenModel):
    """The effects or child flows of a fork that have the same name and disposition."""

    name: str
    disposition: Literal["inherited", "reused", "applied", "not_requested"]
    """`inherited`: applied before the fork's checkpoint. `reused`: the fork received the recorded result.
    `applied`: the fork sent it. `not_requested`: applied after the checkpoint, and not requested by the fork."""
    count: int
    call_id: str
    """The id of one of the calls."""


class BlockedRequest(FrozenModel):
    """The request for an effect or a child flow at which a fork or a branch has stopped."""

    name: str
    input: Any


class ForkOrigin(FrozenModel):
    source_id: str
    step: int | None
    """The number of the fork's first step. None until a fork with a changed input has started."""
    nodes: tuple[str, ...]
    """The nodes of that step."""
    forked_by: str | None
    """None if the source execution is no longer stored."""
    forked_at: datetime
    repeat_effects: bool
    has_changed_input: bool
    changed_fields: tuple[str, ...]
    """The state fields that the fork updated before its first step."""
    effects: tuple[ForkEffects, ...]


class Diagnostics(FrozenModel):
    failed_node: str | None = None
    traceback: str | None = None
    """The traceback of the exception that ended the graph."""
    call_tracebacks: tuple[CallTraceback, ...] = ()
    """The handlers' tracebacks, for the first calls that caused the failure."""
    handled_errors: tuple[HandledError, ...] = ()
    """The latest ten, oldest first, with at most one for each node and step."""
    failed_child_ids: tuple[str, ...] = ()
    """The children whose failure caused this one."""
    retry_id: str | None = None
    """The execution whose retry continues this failed one: itself or an ancestor. None if there is none."""
    superseded_ancestor_id: str | None = None
    """For a failed child, the ancestor that was forked. The child can then be forked only with `repeat_effects`."""
    fork: ForkOrigin | None = None
    blocked_request: BlockedRequest | None = None
    """None unless a fork or a branch is stopped at a node's request whose input has at most 100,000 bytes."""


class ModelExchange(FrozenModel):
    """A model request's messages, in the format of OpenTelemetry's GenAI conventions. Long content is truncated."""

    index: int
    """The request's index in the call's `model_requests`."""
    prompt: list[Any] | None
    """None unless content capture was enabled in the gateway."""
    response: list[Any] | None
    """None for embeddings, and for a request that failed, was replayed or is in progress."""

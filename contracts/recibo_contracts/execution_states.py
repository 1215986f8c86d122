"""The execution state machine: its states, its triggers and every legal transition, with no I/O.

SQL statements perform the transitions, because each one must be atomic with other writes. The engine checks this table
before it cancels, retries or moves an execution, and a test on PostgreSQL checks that the statements agree with it.
"""

from typing import Literal, NamedTuple

ExecutionState = Literal[
    "delayed",
    "awaiting_turn",
    "runnable",
    "owned",
    "parked",
    "needs_attention",
    "single_call",
    "completed",
    "failed",
    "cancelled",
]
Trigger = Literal[
    "start",
    "start_time_reached",
    "turn_reached",
    "acquire",
    "park",
    "release",
    "stop",
    "complete",
    "fail",
    "call_settled",
    "lease_expired",
    "database_restored",
    "move",
    "retry",
    "cancel",
    "delete",
]

ENDED_STATES: tuple[ExecutionState, ...] = ("completed", "failed", "cancelled")
STATES_BY_STATUS: dict[str, tuple[ExecutionState, ...]] = {
    "queued": ("delayed", "awaiting_turn", "runnable", "owned"),
    "running": ("runnable", "owned", "parked", "needs_attention", "single_call"),
    **{state: (state,) for state in ENDED_STATES},
}
"""The states that each value of the `status` column covers.

The status is `queued` until the first acquisition or, after an eager start, until the first commit.
"""


class Transition(NamedTuple):
    source: ExecutionState | None
    """None if the transition inserts the execution."""
    trigger: Trigger
    target: ExecutionState | None
    """None if the transition deletes the execution."""
    statement: str
    """The name of the SQL statement that performs the transition."""


TRANSITIONS = (
    Transition(None, "start", "delayed", "insert_executions"),
    Transition(None, "start", "awaiting_turn", "insert_executions"),
    Transition(None, "start", "runnable", "insert_executions"),
    Transition(None, "start", "owned", "insert_executions"),
    Transition(None, "start", "single_call", "insert_executions"),
    Transition("delayed", "start_time_reached", "runnable", "start_delayed_executions"),
    Transition("delayed", "start_time_reached", "awaiting_turn", "clear_start_delay"),
    # The start time has passed, and the execution is promoted before the ledger has processed that time.
    Transition("delayed", "turn_reached", "runnable", "promote_next_turn"),
    Transition("awaiting_turn", "turn_reached", "runnable", "promote_next_turn"),
    Transition("runnable", "acquire", "owned", "acquire_executions"),
    Transition("owned", "park", "parked", "commit_executions"),
    # A commit that parks an execution also releases it if a result has arrived that the orchestrator has not read.
    Transition("owned", "release", "runnable", "commit_executions"),
    Transition("owned", "stop", "needs_attention", "commit_executions"),
    # The ledger stops an execution for a specialist's request, wherever the execution is.
    Transition("owned", "stop", "needs_attention", "stop_execution"),
    Transition("runnable", "stop", "needs_attention", "stop_execution"),
    Transition("parked", "stop", "needs_attention", "stop_execution"),
    Transition("owned", "complete", "completed", "commit_executions"),
    Transition("owned", "fail", "failed", "commit_executions"),
    Transition("owned", "lease_expired", "runnable", "release_expired_executions"),
    Transition("owned", "database_restored", "runnable", "detect_restore"),
    Transition("parked", "call_settled", "runnable", "save_calls"),
    Transition("single_call", "call_settled", "completed", "save_calls"),
    Transition("single_call", "call_settled", "failed", "save_calls"),
    Transition("owned", "move", "runnable", "set_execution_version"),
    Transition("runnable", "move", "runnable", "set_execution_version"),
    Transition("parked", "move", "parked", "set_execution_version"),
    Transition("needs_attention", "move", "needs_attention", "set_execution_version"),
    Transition("failed", "move", "failed", "set_execution_version"),
    Transition("needs_attention", "retry", "runnable", "reopen_execution"),
    Transition("failed", "retry", "runnable", "reopen_execution"),
    Transition("delayed", "cancel", "cancelled", "cancel_execution"),
    Transition("awaiting_turn", "cancel", "cancelled", "cancel_execution"),
    Transition("runnable", "cancel", "cancelled", "cancel_execution"),
    Transition("owned", "cancel", "cancelled", "cancel_execution"),
    Transition("parked", "cancel", "cancelled", "cancel_execution"),
    Transition("needs_attention", "cancel", "cancelled", "cancel_execution"),
    Transition("single_call", "cancel", "cancelled", "cancel_execution"),
    Transition("completed", "delete", None, "delete_conversations"),
    Transition("failed", "delete", None, "delete_conversations"),
    Transition("cancelled", "delete", None, "delete_conversations"),
)


def derive_state(
    status: str, *, is_runnable: bool, is_delayed: bool, has_owner: bool, has_attention: bool, has_graph: bool
) -> ExecutionState:
    """Return the state that the columns of an execution's row represent.

    Args:
        status: The `status` column.
        is_runnable: The `runnable` column.
        is_delayed: Whether `due_at` equals `start_at`, which means that the ledger has not processed the start time.
        has_owner: Whether `owner` is set.
        has_attention: Whether `attention` is set.
        has_graph: Whether `turn` is set. It is null for a single call.

    Raises:
        ValueError: The columns represent no state.
    """
    match status, is_runnable, has_owner, has_attention, has_graph:
        case "completed" | "failed" | "cancelled", False, False, False, _:
            return STATES_BY_STATUS[status][0]
        case "queued", False, False, False, True:
            return "delayed" if is_delayed else "awaiting_turn"
        case "queued" | "running", True, False, False, True:
            return "runnable"
        case "queued" | "running", False, True, False, True:
            return "owned"
        case "running", False, False, True, True:
            return "needs_attention"
        case "running", False, False, False, _:
            return "parked" if has_graph else "single_call"
    raise ValueError(f"No execution state has {status=}, {is_runnable=}, {has_owner=}, {has_attention=}, {has_graph=}.")


def has_ended(status: str) -> bool:
    """Return whether an execution with the stored `status` has ended. A retry can reopen a failed execution."""
    return status in ENDED_STATES


def accepts_trigger(trigger: Trigger, status: str, *, has_attention: bool = False) -> bool:
    """Return whether `trigger` has a transition from a state with the stored `status`.

    `has_attention` separates `needs_attention` from the other states of a running execution. The caller checks the
    conditions that are not part of the state, such as whether a failed execution has undone its effects.
    """
    sources = {state for state in STATES_BY_STATUS[status] if (state == "needs_attention") == has_attention}
    return any(transition.trigger == trigger and transition.source in sources for transition in TRANSITIONS)

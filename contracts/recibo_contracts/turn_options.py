"""How an execution of the Agent Server API starts from its conversation's state, and where it pauses."""

from typing import Any, Literal

from recibo_contracts.errors import FrozenModel

BREAKPOINT_CALL_NAME = "breakpoint"
"""The name of the question that an execution opens at `interrupt_before` or `interrupt_after`."""
ALL_NODES = "*"
STEP_RECORD_CHANNEL = "recibo_step_record"
STEP_RECORD_INDEX = -100
"""A write with a negative index can be overwritten, and does not mark a task as finished."""
TRACEBACK_RECORD_PREFIX = "traceback/"
"""With a node's name, the key of the step record that has the traceback of the node's handled exception."""
BLOCKED_REQUEST_RECORD_KEY = "blocked_request"
"""The key of the step record that has the request at which a fork stopped, and the message of that attention."""


class Breakpoints(FrozenModel):
    """Node names, or `ALL_NODES`."""

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


class TurnOptions(FrozenModel):
    kind: Literal["input", "command", "update"] = "input"
    """What the execution's stored input is: the graph's input, a `StateCommand` or a `StateUpdates`."""
    checkpoint_id: str | None = None
    """The root checkpoint to start from. The default is the thread's head."""
    breakpoints: Breakpoints = Breakpoints()
    """They apply in addition to those that the graph was compiled with."""
    skips_breakpoint: bool = False
    """Whether a command continues past a breakpoint at its first step, as its caller may answer one."""
    is_edit: bool = False
    """Whether the input writes the state or selects a node directly, which the audit log records."""


class SendTarget(FrozenModel):
    node: str
    input: Any = None


class StateCommand(FrozenModel):
    """Continues from a checkpoint without an input. Its members are those of LangGraph's `Command`."""

    update: tuple[tuple[str, Any], ...] = ()
    goto: tuple[str | SendTarget, ...] = ()
    resume: Any = None


class StateUpdate(FrozenModel):
    values: Any = None
    command: StateCommand | None = None
    as_node: str | None = None


class StateUpdates(FrozenModel):
    """Each superstep writes one checkpoint, and no node runs."""

    supersteps: tuple[tuple[StateUpdate, ...], ...]


class Amendment(FrozenModel):
    """What a run that resumes an execution changes in the step at which that execution waits."""

    command: StateCommand = StateCommand()
    breakpoints: Breakpoints = Breakpoints()


def format_amendment_prefix(execution_id: str) -> str:
    """Return the prefix of the step records that contain an execution's amendments. The keys sort in time order."""
    return f"amendment/{execution_id}/"

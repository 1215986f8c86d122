"""The frames of an execution's stream."""

from typing import Any, Literal

from recibo_contracts.errors import FrozenModel
from recibo_contracts.events import Event
from recibo_contracts.http.executions import Execution

FrameType = Literal[
    "start", "token", "message", "update", "custom", "progress", "event", "reset", "state", "gap", "ping", "end"
]


class Frame(FrozenModel):
    """One item of an execution's stream. Skip a type that you don't know."""

    type: FrameType
    text: str = ""
    """The text of a `token`, `message` or `progress` frame. For `reset` and `gap`, the reason."""
    message_id: str | None = None
    node: str | None = None
    namespace: tuple[str, ...] = ()
    """The subgraphs that the node is in."""
    data: Any = None
    """The chunk, the message, the node's update, or the state."""
    event: Event | None = None
    """Set in `event` and `progress` frames."""
    execution: Execution | None = None
    """Set in `start` and `end` frames."""

"""Response bodies for conversations."""

from typing import Any

from recibo_contracts.errors import FrozenModel
from recibo_contracts.http.base import Page
from recibo_contracts.http.executions import Execution


class Turn(Execution):
    input: Any = None
    """None if the input is larger than 256 KiB."""


class Conversation(FrozenModel):
    conversation_id: str
    flow: str
    busy: bool
    state: dict[str, Any]
    """The committed state of the execution in progress, or else the final state of the last completed execution."""
    state_of: str | None
    """The id of the execution that `state` comes from."""
    history: Page[Turn]
    """Newest first, without outputs."""

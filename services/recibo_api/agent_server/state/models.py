"""The request bodies of the state routes, and the conversion of a client's command."""

from typing import Annotated, Any

from pydantic import Field, ValidationError

from recibo_api.agent_server.routing import RequestBody
from recibo_contracts.errors import InvalidPayload, describe_error
from recibo_contracts.ids import Label
from recibo_contracts.turn_options import StateCommand

MAX_HISTORY_LIMIT = 1000


class CheckpointLocation(RequestBody):
    checkpoint_ns: Annotated[str, Field(pattern=r"^[^\x00]*$")] = ""
    checkpoint_id: Label | None = None
    configurable: CheckpointLocation | None = None
    """The JavaScript client passes a config as `before`."""

    @property
    def id(self) -> str | None:
        return self.configurable.id if self.configurable else self.checkpoint_id


class StateRequest(RequestBody):
    checkpoint: CheckpointLocation = CheckpointLocation()
    subgraphs: bool = False
    select: list[str] | None = None


class HistoryRequest(RequestBody):
    limit: Annotated[int, Field(ge=1, le=MAX_HISTORY_LIMIT)] = 10
    before: CheckpointLocation | Label | None = None
    metadata: dict[str, Any] = {}  # noqa: RUF012
    checkpoint: CheckpointLocation = CheckpointLocation()
    select: list[str] | None = None


class UpdateRequest(RequestBody):
    values: Any = None
    as_node: str | None = None
    checkpoint: CheckpointLocation = CheckpointLocation()
    checkpoint_id: Label | None = None


class SuperstepUpdate(RequestBody):
    values: Any = None
    command: dict[str, Any] | None = None
    as_node: str | None = None


class Superstep(RequestBody):
    updates: Annotated[list[SuperstepUpdate], Field(min_length=1)]


def parse_command(update: Any = None, goto: Any = None, resume: Any = None) -> StateCommand:
    """Convert the members of a client's `command`, in which `update` and `goto` each have several forms."""
    pairs = list(update.items()) if isinstance(update, dict) else update or ()
    targets = goto if isinstance(goto, list) else [goto] if goto else ()
    try:
        return StateCommand.model_validate({"update": pairs, "goto": targets, "resume": resume}, strict=False)
    except ValidationError as error:
        raise InvalidPayload(f"The command is invalid: {describe_error(error)}") from None


def get_root_checkpoint_id(location: CheckpointLocation, checkpoint_id: str | None) -> str | None:
    if location.checkpoint_ns:
        raise InvalidPayload(
            f"A run or an update can't start from a subgraph's checkpoint (checkpoint_ns={location.checkpoint_ns!r}). "
            "Use a checkpoint of the root graph."
        )
    return location.id or checkpoint_id

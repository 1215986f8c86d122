"""Request and response bodies for operations on many executions."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from recibo_contracts.errors import FrozenModel
from recibo_contracts.http.base import Body
from recibo_contracts.http.executions import Selection, Signal
from recibo_contracts.ids import ExecutionId, Label, Labels


class Bulk(Body):
    where: Selection
    cursor: ExecutionId | None = None
    dry_run: StrictBool = False
    """List the executions that the action would be attempted on, and change nothing."""

    @model_validator(mode="after")
    def _require_condition(self) -> Self:
        if self.where == Selection():
            raise ValueError("`where` needs at least one condition")
        return self


class Erasure(Body):
    labels: Annotated[Labels, Field(min_length=1)]
    cursor: ExecutionId | None = None


class Broadcast(Signal):
    labels: Annotated[Labels, Field(min_length=1)]
    flow: Label | None = None


class Handled(FrozenModel):
    """The result of a bulk request for one execution."""

    execution_id: str
    refused: str | None = None

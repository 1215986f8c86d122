"""The columns of an application's outbox row that select the API request. The writer and the relay both check them."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from recibo_contracts.errors import FrozenModel
from recibo_contracts.ids import ExecutionId, Name
from recibo_contracts.tenants import Tenant

# A key is sent in a header, so it is printable ASCII with no space at either end.
IdempotencyKey = Annotated[str, StringConstraints(max_length=255, pattern=r"^[!-~]([ -~]*[!-~])?$")]


@dataclass(frozen=True, slots=True)
class StartReference:
    """Identifies an execution by the flow and the idempotency key of its start, even before it has an id."""

    flow: str
    key: str


class OutboxAddress(FrozenModel):
    tenant: Tenant | None = None
    flow: Name | None = None
    start_key: IdempotencyKey | None = None
    execution_id: ExecutionId | None = None
    signal: Name | None = None
    """The signal's name, or None for a start."""
    signal_key: IdempotencyKey | None = None

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.signal and not self.signal_key:
            raise ValueError("a signal needs a `signal_key`")
        if not ((self.flow and self.start_key) or (self.signal and self.execution_id)):
            raise ValueError("a row needs `flow` and `start_key`, or for a signal, `execution_id`")
        return self

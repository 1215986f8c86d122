"""Request and response bodies for legal holds."""

from datetime import datetime
from typing import Self

from pydantic import model_validator

from recibo_contracts.errors import FrozenModel
from recibo_contracts.http.base import Body
from recibo_contracts.ids import ExecutionId, Labels, Name


class PlaceHold(Body):
    name: Name
    """It stays in the audit log permanently, so it should be a case number and not a person's name."""
    labels: Labels = {}  # noqa: RUF012
    """Selects every execution that has all of these labels, now or later."""
    execution_id: ExecutionId | None = None

    @model_validator(mode="after")
    def _require_one_selector(self) -> Self:
        if bool(self.labels) == bool(self.execution_id):
            raise ValueError("a hold has either `labels` or `execution_id`")
        return self


class Hold(FrozenModel):
    """A legal hold, which prevents erasure and retention from removing executions."""

    name: str
    tenant: str | None
    labels: dict[str, str]
    execution_id: str | None
    placed_by: str
    placed_at: datetime
    has_matches: bool | None = None
    """Whether `labels` select a stored execution. Only the response that places a hold by labels has a value."""

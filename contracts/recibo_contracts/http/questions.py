"""Request and response bodies for questions and approvals."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from recibo_contracts import limits
from recibo_contracts.errors import FrozenModel
from recibo_contracts.http.base import Body, OnBehalfOfBody
from recibo_contracts.http.calls import DecisionRecord


class Answer(OnBehalfOfBody):
    answer: Any


class Verdict(Body):
    """The answer to an approval."""

    approved: StrictBool
    comment: Annotated[str, Field(max_length=limits.MAX_MESSAGE_CHARS)] | None = None
    edits: dict[str, Any] = {}  # noqa: RUF012
    """New values for editable fields of the input."""
    revision: Annotated[int, Field(strict=True, ge=0)] = 0
    """The question's `revision` when its input was read. If the input was edited since, the vote is rejected."""


class Question(FrozenModel):
    id: str
    execution_id: str
    flow: str = ""
    ancestor_flows: tuple[str, ...] = ()
    tenant: str | None = None
    kind: Literal["approval", "question"]
    name: str
    payload: Any
    """For an approval, the exact input of the effect."""
    answer_schema: dict[str, Any]
    roles: tuple[str, ...]
    needed: int
    votes: tuple[DecisionRecord, ...]
    excludes_requester: bool
    editable: tuple[str, ...]
    input_schema: dict[str, Any] | None
    """The JSON Schema of the input, if the input is editable."""
    revision: int
    escalated: bool
    requested_by: str
    requester_display_name: str | None = None
    opened_at: datetime
    expires_at: datetime | None

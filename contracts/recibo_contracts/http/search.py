"""The filters and the results of queries across executions."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, StringConstraints

from recibo_contracts.calls.models import CallKind, CallState, WaitReason
from recibo_contracts.errors import FrozenModel
from recibo_contracts.http.base import Body
from recibo_contracts.ids import Label, Labels
from recibo_contracts.tenants import Tenant

ExportFormat = Literal["jsonl", "csv"]
BusinessKey = Annotated[str, StringConstraints(min_length=1)]
CostGrouping = Annotated[
    str, StringConstraints(pattern=r"^(flow|capability|engine|tenant|day|label:[^\x00-\x1f\x7f]{1,255})$")
]


class CallSelection(Body):
    """A call must match every filter."""

    name: Label | None = None
    kind: CallKind | None = None
    state: CallState | None = None
    since: AwareDatetime | None = None
    """The earliest `opened_at`."""
    until: AwareDatetime | None = None
    labels: Labels = {}  # noqa: RUF012
    """The labels of the call's execution."""
    tenant: Tenant | None = None
    business_key: BusinessKey | None = None
    """A key of `tenant`, or else of the caller's own tenant."""
    idempotency_key: Label | None = None
    approver: Label | None = None
    """A principal who approved or rejected the call."""


class CallSummary(FrozenModel):
    """A call with the attributes of its execution. The order of the fields is the order of the CSV columns."""

    id: str
    execution_id: str
    flow: str
    tenant: str | None
    kind: CallKind | None
    """None if the stored receipt can't be parsed."""
    name: str
    state: CallState
    waits_for: WaitReason | None
    """What blocks the call, such as `approval`. None for a call that waits only for a worker or for its time."""
    idempotency_key: str | None
    attempts: int
    requested_by: str
    approvers: tuple[str, ...]
    rejected_by: str | None
    settled_by: str | None
    """The principal who resolved the call."""
    reuses: str | None
    """The call whose result this call reused, instead of being sent."""
    error: str | None
    opened_at: datetime
    sent_at: datetime | None
    """The start of the latest attempt."""
    settled_at: datetime | None
    labels: dict[str, str]
    input: Any
    output: Any


class CostSelection(Body):
    by: CostGrouping = "flow"
    flow: Label | None = None
    """A flow whose executions count, with their descendants."""
    tenant: Tenant | None = None
    labels: Labels = {}  # noqa: RUF012
    since: date | None = None
    """The first day, in UTC."""
    until: date | None = None
    """The day after the last one, in UTC."""


class Cost(FrozenModel):
    """The sums of model requests."""

    request_count: int
    unpriced_count: int
    """The requests that a provider answered at an unknown price, which `usd` omits."""
    input_tokens: int
    output_tokens: int
    usd: Decimal


class CostGroup(Cost):
    key: str | None
    """The group's flow, capability, engine, label value, tenant or day. None for the executions without a tenant."""

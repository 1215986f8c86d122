"""The HTTP API's summaries of a caller, an execution, a question and a capability."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from recibo_contracts.calls.models import CallKind, CallState
from recibo_contracts.errors import FrozenModel
from recibo_contracts.events import Event
from recibo_contracts.http.questions import Question

MAX_HISTORY_MINUTES = 7 * 24 * 60


class Caller(FrozenModel):
    name: str
    display_name: str | None = None
    tenant: str | None = None
    roles: tuple[str, ...]
    workspace: str
    approves_as: str
    """The name under which the caller's votes are recorded."""


class QuestionInFull(Question):
    requested_input: Any
    """The input that the graph requested, if an approver edited the input."""
    evidence: Any = None
    """The `evidence` that was passed to `perform`."""
    labels: dict[str, str] = {}  # noqa: RUF012
    """The labels of the execution."""
    history: tuple[Event, ...]
    """The latest 100 votes, rejections and reopenings, oldest first, including votes that no longer count."""


class Input(FrozenModel):
    input: Any


class Edge(FrozenModel):
    source: str
    target: str
    conditional: bool


class GraphTopology(FrozenModel):
    nodes: tuple[str, ...] = ()
    """Without `__start__` and `__end__`, which edges also name. A subgraph is one node."""
    edges: tuple[Edge, ...] = ()


class CallGroup(FrozenModel):
    """An execution's calls that have the same node, name and state."""

    node: str | None
    kind: CallKind
    name: str
    state: CallState
    count: int
    first: tuple[str, ...]
    """The ids of the first 20 calls."""
    tokens: int
    usd: Decimal


class Schemas(FrozenModel):
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


class Period(FrozenModel):
    at: datetime
    """The start of the period."""
    completed: int
    failed: int
    failed_attempts: int
    mean_seconds: float | None
    p95_seconds: float | None
    """An upper bound: the lowest histogram bucket boundary that covers 95% of the calls. None above an hour."""
    queued: int
    """The maximum sampled number of queued calls."""
    workers: int
    """The maximum sampled number of workers."""
    min_workers: int | None = None
    """The minimum sampled number of workers, which is 0 in an outage. None if no ledger took a sample."""


class History(FrozenModel):
    period_seconds: int
    periods: tuple[Period, ...]
    """Oldest first. The last period is still in progress."""

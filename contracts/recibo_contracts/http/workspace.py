"""Response bodies for the workspace's flows, capabilities, schedules, sinks and dead letters."""

from datetime import datetime
from typing import Any, Literal

from recibo_contracts.errors import FrozenModel


class FlowVersion(FrozenModel):
    version: str
    fingerprint: str
    current: bool
    orchestrators: int
    unfinished: int


class Flow(FrozenModel):
    name: str
    versions: tuple[FlowVersion, ...] = ()
    """The current version, and the versions with unfinished executions."""
    input_schema: dict[str, Any] | None
    """None until an orchestrator has loaded the flow."""


class CapabilityStatus(FrozenModel):
    name: str
    kind: Literal["delegation", "effect"]
    workers: int
    queued: int
    running: int
    load: int
    """The sum of queued and running calls, which an autoscaler divides by a worker's concurrency."""
    overdue: int = 0
    """The handlers that still run, and occupy a slot, although their attempts have timed out."""
    stalled_workers: int = 0
    """The workers that take no work, because their event loop is stalled."""


class ScheduleStatus(FrozenModel):
    name: str
    flow: str
    tenant: str | None = None
    cron: str
    timezone: str
    overlap: str
    paused: bool
    next_at: datetime | None
    last_execution_id: str | None
    skipped_count: int = 0
    """Firings that started no execution, outside pauses."""
    last_skipped_at: datetime | None = None


class SinkStatus(FrozenModel):
    name: str
    waiting: int
    """The number of events that have not been delivered to the sink."""
    error: str | None
    """The delivery error of one of those events."""


class SetAside(FrozenModel):
    """A dead letter: a message that couldn't be decoded or was rejected."""

    id: int
    at: datetime
    subject: str
    reason: str
    sample: str

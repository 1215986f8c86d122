"""The events of an execution's timeline."""

from datetime import datetime
from typing import Any, Literal

from recibo_contracts.errors import FrozenModel

EventType = Literal[
    "execution.accepted",
    "execution.started",
    "execution.resumed",
    "execution.parked",
    "execution.taken_over",
    "execution.needs_attention",
    "execution.retried",
    "execution.signalled",
    "execution.moved",
    "execution.forked",
    "execution.undone",
    "execution.completed",
    "execution.failed",
    "execution.cancelled",
    "call.opened",
    "call.started",
    "call.progress",
    "call.attempt_ended",
    "call.in_doubt",
    "call.resolved",
    "call.alert",
    "call.reopened",
    "call.key_released",
    "call.completed",
    "call.failed",
    "call.cancelled",
    "question.opened",
    "question.voted",
    "question.escalated",
    "question.answered",
    "schedule.skipped",
    "audit.tree_head",
]


def describe_dropped_progress(count: int) -> str:
    """Return the message of the `call.progress` event that replaces `count` dropped progress reports."""
    return f"[Progress notes dropped: {count}]"


class Event(FrozenModel):
    """One entry of an execution's timeline. `number` increases within an execution, and may have gaps."""

    number: int
    at: datetime
    type: EventType
    call_id: str | None = None
    detail: dict[str, Any] = {}  # noqa: RUF012


class ExecutionEvent(Event):
    """An event as it is delivered to a sink."""

    id: str
    """The deduplication key, which is the same in every delivery of this event."""
    execution_id: str
    conversation_id: str
    tenant: str | None = None
    flow: str
    labels: dict[str, str]
    roles: tuple[str, ...] = ()
    """The roles that can act on the event: those of an approval or a question, or `operator` if it needs attention."""
    url: str | None = None
    """The event's page in the console. None if the orchestrator has no `RECIBO_PUBLIC_URL`."""

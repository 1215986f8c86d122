"""The in-memory tables. Rows are immutable, so a shallow copy of each table is enough for a rollback."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic_core import to_json

from recibo_contracts.events import EventType
from recibo_contracts.http import Status
from recibo_contracts.ids import get_execution_id


class Execution(NamedTuple):
    id: str
    conversation_id: str
    turn: int
    flow: str
    runnable: bool
    input: bytes
    labels: str
    requested_by: str
    traceparent: str
    tracestate: str | None
    priority: int
    created_at: float
    start_at: float | None
    deadline: float | None
    due_at: float | None
    context: bytes | None = None
    streamed: bool = False
    status: Status = "queued"
    owner: str | None = None
    token: str | None = None
    fingerprint: str = ""
    heads: str = "{}"
    last_result_position: int = 0
    traced: int = 0
    followed: bool = False
    needs_finalization: bool = False
    parent: str | None = None
    tenant: str | None = None
    ancestor_flows: list[str] | None = None
    depth: int = 0
    orphaned: bool = False
    undoes: bool = False
    undoing: str | None = None
    attention: str | None = None
    released: list[str] | None = None
    output: bytes | None = None
    error: str | None = None
    ended_at: float | None = None


class Call(NamedTuple):
    id: str
    number: int
    name: str
    receipt: str
    input: bytes
    opened_at: float
    state: str = "pending"
    step: str | None = None
    task: str | None = None
    done: bool = False
    version: int = 0
    wait_reason: str | None = None
    alert: bool = False
    due_at: float | None = None
    queued: bool = False
    is_awaiting_admission: bool = False
    undo: bool = False
    position: int | None = None
    settled_at: float | None = None
    requested: bytes | None = None
    output: bytes | None = None
    serialized_value: bytes | None = None
    evidence: bytes | None = None

    @property
    def is_open(self) -> bool:
        return self.settled_at is None

    @property
    def edited_input(self) -> bytes | None:
        return None if self.requested is None else self.input


class Event(NamedTuple):
    number: int
    at: float
    type: EventType
    call_id: str | None
    detail: str | None


class BusinessKey(NamedTuple):
    owner_call_id: str | None = None
    undone: bool = False
    generation: int = 0


class Signal(NamedTuple):
    execution: str
    name: str
    key: str | None
    payload: bytes
    taken_by: str | None = None
    format: int | None = 2


@dataclass
class Tables:
    now: float
    executions: dict[str, Execution] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    events: dict[str, tuple[Event, ...]] = field(default_factory=dict)
    signals: dict[int, Signal] = field(default_factory=dict)
    keys: dict[tuple[str, str], BusinessKey] = field(default_factory=dict)
    """By effect and business key."""
    breakers: dict[str, tuple[int, float]] = field(default_factory=dict)
    """By capability: the number of consecutive failed attempts, and the time of the last one."""
    schemas: dict[str, str] = field(default_factory=dict)
    graph_versions: dict[str, str] = field(default_factory=dict)
    """By fingerprint."""
    checkpoints: dict[tuple[str, str, str], dict[str, Any]] = field(default_factory=dict)
    blobs: dict[tuple[str, str, str, str], tuple[str, bytes | None]] = field(default_factory=dict)
    writes: dict[tuple[str, str, str], dict[tuple[str, int], list[Any]]] = field(default_factory=dict)
    payload_blocks: dict[tuple[bytes, bytes], bytes] = field(default_factory=dict)
    """By scope and digest."""
    pinning_tokens: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By delegation, the token of the attempt at each `pin_model_responses`. The provider stores the responses."""
    positions: itertools.count[int] = field(default_factory=lambda: itertools.count(1))

    def put(self, changed: Execution | Call) -> None:
        if isinstance(changed, Call):
            self.calls[changed.id] = changed
        else:
            self.executions[changed.id] = changed

    def get_execution(self, call_id: str) -> Execution:
        return self.executions[get_execution_id(call_id)]

    def list_calls(self, execution_id: str) -> list[Call]:
        return [call for id, call in self.calls.items() if id.startswith(execution_id)]

    def get_last_event_number(self, execution_id: str) -> int:
        return self.events[execution_id][-1].number if execution_id in self.events else 0

    def append_event(
        self, execution_id: str, type: EventType, detail: Any = None, call: str | None = None, number: int | None = None
    ) -> None:
        event = Event(
            number or self.get_last_event_number(execution_id) + 1, self.now, type, call, to_json_text(detail)
        )
        self.events[execution_id] = (*self.events.get(execution_id, ()), event)

    def mark_due(self, call: Call) -> None:
        due_at = self.now if call.due_at is None else min(call.due_at, self.now)
        self.put(call._replace(due_at=due_at, version=call.version + 1))

    def has_passed(self, time: float | None) -> bool:
        return time is not None and time <= self.now


def to_json_text(value: Any) -> str | None:
    return None if value is None else to_json(value).decode()


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def to_optional_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else to_datetime(seconds)

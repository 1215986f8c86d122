"""The typed events of a run's stream. Each protocol encodes them in its own format."""

from dataclasses import dataclass
from typing import Any, Literal

from recibo_api.agent_server.runs.models import Run
from recibo_contracts import http
from recibo_contracts.run_streams import StreamPosition


@dataclass(frozen=True, slots=True)
class RunStarted:
    """The first event."""

    run: Run


@dataclass(frozen=True, slots=True)
class GraphEvent:
    """What the graph emitted in one of the run's stream modes."""

    name: str
    """A stream mode. `messages` is the mode `messages-tuple`, and `messages/…` are those of the mode `messages`."""
    namespace: tuple[str, ...]
    data: bytes
    """JSON."""
    position: StreamPosition
    """A stream that is opened after this position continues with the next event."""


@dataclass(frozen=True, slots=True)
class StreamGap:
    """Events are missing here. After a lost orchestrator, the unfinished nodes also run again."""

    reason: Literal["expired", "unknown_id", "too_large"]
    event_name: str | None = None


@dataclass(frozen=True, slots=True)
class KeepAlive:
    pass


@dataclass(frozen=True, slots=True)
class RunEnded:
    """The last event."""

    run: Run
    values: Any
    """The final state. None if the run failed, or the stream has already delivered the state in full."""
    questions: list[http.Question]
    """The open questions and approvals, if `run.is_waiting`."""


type RunEvent = RunStarted | GraphEvent | StreamGap | KeepAlive | RunEnded

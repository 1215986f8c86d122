"""A request for a run, what is stored with a run, and a run's current state."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from recibo_api.agent_server.routing import RequestBody
from recibo_api.agent_server.run_ids import format_run_id
from recibo_api.agent_server.state.models import CheckpointLocation, get_root_checkpoint_id
from recibo_contracts import limits
from recibo_contracts.errors import FrozenModel
from recibo_contracts.ids import Label
from recibo_contracts.run_config import StreamMode, StreamOptions

RunStatus = Literal["pending", "running", "error", "success", "timeout", "interrupted"]
MultitaskStrategy = Literal["reject", "interrupt", "rollback", "enqueue"]


class Command(RequestBody):
    resume: Any = None
    update: Any = None
    goto: Any = None


class RunRequest(RequestBody):
    assistant_id: Label
    input: Any = None
    command: Command | None = None
    config: dict[str, Any] = {}  # noqa: RUF012
    context: dict[str, Any] = {}  # noqa: RUF012
    metadata: dict[str, Any] = {}  # noqa: RUF012
    stream_mode: StreamMode | list[StreamMode] = "values"
    stream_subgraphs: bool = False
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    checkpoint: CheckpointLocation | None = None
    checkpoint_id: Label | None = None
    webhook: Annotated[str, Field(max_length=2048)] | None = None
    multitask_strategy: MultitaskStrategy = "enqueue"
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    """Whether a stateless run leaves a thread."""
    after_seconds: Annotated[float, Field(ge=0, le=limits.MAX_DURATION_SECONDS)] = 0
    strict_resume: bool = False

    @property
    def root_checkpoint_id(self) -> str | None:
        return get_root_checkpoint_id(self.checkpoint or CheckpointLocation(), self.checkpoint_id)

    @property
    def stream_options(self) -> StreamOptions:
        modes = [self.stream_mode] if isinstance(self.stream_mode, str) else self.stream_mode
        return StreamOptions(modes=tuple(dict.fromkeys(modes or ["values"])), subgraphs=self.stream_subgraphs)


class RunDetails(FrozenModel):
    """The column `recibo.runs.details`. A new field needs a default."""

    assistant_id: str
    metadata: dict[str, Any] = {}  # noqa: RUF012
    multitask_strategy: MultitaskStrategy = "enqueue"
    stream: StreamOptions | None = None
    webhook: str | None = None
    was_resident: bool = False
    """Whether the execution was in memory when this run resumed it, so that its stream starts within an attempt."""
    answered_interrupt_ids: tuple[str, ...] = ()


class RunError(NamedTuple):
    category: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    thread_id: str
    conversation_id: str
    execution_id: str
    segment: int
    details: RunDetails
    created_at: datetime
    updated_at: datetime
    status: str = "pending"
    error: RunError | None = None
    """Why the execution failed, was cancelled, or needs attention."""
    is_waiting: bool = False
    """Whether this is the latest run of an execution that waits for an answer."""
    first_event: int = 0
    last_event: int | None = None
    """The attempts of this run have numbers above `first_event`, and up to this one if a later run exists."""
    has_started: bool = False
    is_resident: bool = False
    resumed_attempts: tuple[int, ...] = ()
    start_token: str | None = None
    """After an eager start, the key that authenticates the notification of the execution's output."""

    @property
    def run_id(self) -> str:
        return format_run_id(self.execution_id, self.segment)

    @property
    def has_ended(self) -> bool:
        return self.status not in ("pending", "running")

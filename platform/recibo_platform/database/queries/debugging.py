"""An execution's steps, its failure, its model exchanges and the origin of a fork."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import Literal, NamedTuple

from recibo_platform.database.query import query


class ExecutionProgressRow(NamedTuple):
    conversation_id: str
    status: str
    head: str | None
    error: str | None
    forked_from: str | None
    created_at: datetime
    repeats_effects: bool
    topology: str | None
    signature: str | None
    attention: str | None


@query
def get_execution_progress(*, id: str) -> list[ExecutionProgressRow]:
    """Return an execution's head and graph. An execution that has not started has its flow's current graph."""


class CheckpointMetadataRow(NamedTuple):
    id: str
    parent_id: str | None
    metadata: str


@query
def list_checkpoint_metadata(*, conversation_id: str, execution_id: str | None) -> list[CheckpointMetadataRow]:
    """Return the root checkpoints of a conversation, or only those that `execution_id` wrote."""


class FinishedTaskRow(NamedTuple):
    task_id: str
    task_path: str
    has_failed: bool
    """Whether the task raised an exception that was passed to an error handler."""


@query
def list_finished_tasks(*, conversation_id: str, checkpoint_id: str) -> list[FinishedTaskRow]:
    """Return the tasks that have finished in the step after the root checkpoint `checkpoint_id`."""


class StepRecordRow(NamedTuple):
    checkpoint_id: str
    key: str
    blob: bytes


@query
def list_step_records(*, conversation_id: str, checkpoint_ids: list[str], keys: list[str]) -> list[StepRecordRow]:
    """Return the stored step record, if any, for each pair of a root checkpoint's id and a key."""


class CallTracebackRow(NamedTuple):
    id: str
    name: str
    traceback: str | None


@query
def list_call_tracebacks(*, ids: list[str]) -> list[CallTracebackRow]:
    """Return the stored traceback of each call's handler."""


class ModelExchangeRow(NamedTuple):
    prompt: bytes | None
    response: bytes | None


@query
def list_model_exchanges(*, call_id: str, offset: int, limit: int) -> list[ModelExchangeRow]:
    """Return the prompts and the chat responses of a call's model requests, oldest first."""


class ForkEventRow(NamedTuple):
    detail: str


@query
def get_fork_event(*, source_id: str, fork_id: str) -> list[ForkEventRow]:
    """Return the event of `source_id` that recorded the fork `fork_id`."""


class ForkEffectsRow(NamedTuple):
    name: str
    disposition: Literal["inherited", "reused", "applied", "not_requested"]
    call_count: int
    call_id: str


@query
def list_fork_effects(*, id: str, execution_ids: list[str], checkpoint_ids: list[str]) -> list[ForkEffectsRow]:
    """Count a fork's effects and child calls. The two lists pair each inherited step with the execution that ran it."""


class RetryLinksRow(NamedTuple):
    parent_id: str | None
    superseded: bool
    is_parent_waiting: bool
    is_retryable: bool
    """Whether the execution has failed, and nothing in its own row prevents a retry."""
    is_failed_or_cancelled: bool
    failed_child_ids: list[str]


@query
def get_retry_links(*, id: str) -> list[RetryLinksRow]:
    """Return an execution's parent, and the children whose failure caused its own."""


class TreeEffectsRow(NamedTuple):
    may_have_effects: bool


@query
def check_tree_effects(*, id: str) -> list[TreeEffectsRow]:
    """Return whether the execution or a descendant may have applied an effect, or may still apply one."""

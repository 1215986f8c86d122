"""Moving an execution to another version of its graph, and forking it."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.queries.common_rows import ExecutionIdRow
from recibo_platform.database.query import query


class ExecutionVersionRow(NamedTuple):
    status: str
    flow: str
    fingerprint: str
    conversation_id: str
    turn: int | None
    owner: str | None
    heads: str
    labels: str
    priority: int
    origin: str | None
    requested_by: str
    requested_via: str | None
    requester_display_name: str | None
    tenant: str | None
    ancestor_flows: list[str] | None
    signature: str | None
    current_fingerprint: str | None
    current_version: str | None
    current_signature: str | None


@query
def lock_execution_version(*, id: str) -> list[ExecutionVersionRow]:
    """Lock an execution, and return its graph version and the current version of its flow."""


@query
def set_execution_version(*, fingerprint: str, id: str) -> None:
    """Assign an execution to the graph `fingerprint`, and revoke its fencing token."""


class FlowVersionRow(NamedTuple):
    flow: str
    version: str
    fingerprint: str
    current: bool
    unfinished: int
    orchestrators: int


@query
def list_flow_versions(*, scope: str | None) -> list[FlowVersionRow]:
    """Return the graph versions that are current or have unfinished executions."""


class CheckpointRow(NamedTuple):
    id: str
    step: int
    at: datetime
    pending: list[str]


@query
def list_checkpoints(*, id: str, after: int, limit: int) -> list[CheckpointRow]:
    """Return an execution's root checkpoints after the step `after`."""


class FamilyMemberRow(NamedTuple):
    id: str
    conversation_id: str
    restores: list[float] | None
    is_busy: bool


@query
def list_fork_family(*, origin: str) -> list[FamilyMemberRow]:
    """Return the execution `origin` and the forks that share its effects."""


@query
def list_recorded_forks(*, ids: list[str]) -> list[ExecutionIdRow]:
    """Return the forks that the events of these executions name, including forks that are no longer stored."""


class CopiedCheckpointRow(NamedTuple):
    execution_id: str
    id: str


@query
def copy_checkpoint_history(
    *, fork_thread_id: str, thread_id: str, checkpoint_id: str, fork_id: str, step_offset: int
) -> list[CopiedCheckpointRow]:
    """Copy a checkpoint and its ancestors to the fork's conversation, and return the ancestors.

    `step_offset` is added to the step number of the checkpoint's copy.
    """


class FamilyEffectRow(NamedTuple):
    id: str
    step: str | None
    receipt: str


@query
def list_family_effects(*, ids: list[str]) -> list[FamilyEffectRow]:
    """Return the effects and child calls of these executions, in result order."""


@query
def link_fork(
    *,
    family_ids: list[str],
    source_id: str,
    origin: str | None,
    inherited: list[str] | None,
    fingerprint: str,
    checkpoint_id: str,
    restores: list[float] | None,
    repeated_by: list[str] | None,
    fork_id: str,
) -> None:
    """Make a new execution a fork of `source_id`, and mark the executions in `family_ids` as superseded."""

"""The effects and questions that a specialist requests."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.calls import ChunkRow
from recibo_platform.database.query import query


class NestedCallScopeRow(NamedTuple):
    released: list[str] | None
    has_inherited_calls: bool
    may_follow_failed_turn: bool
    nested_count: int


@query
def get_nested_call_scope(*, parent_call_id: str) -> list[NestedCallScopeRow]:
    """Return the columns of a delegation's execution that the duplicate checks need, and its nested call count."""


class NestedCallRow(NamedTuple):
    id: str
    name: str
    kind: str
    state: str
    reused_call_id: str | None
    opened_at: float
    settled_at: float | None


@query
def list_nested_calls(*, parent_call_id: str) -> list[NestedCallRow]:
    """Return a delegation's nested calls, in the order in which they were opened."""


class EqualEffectRow(NamedTuple):
    id: str
    parent_call_id: str | None
    edited_input: bytes | None
    """Set if the effect was requested with another input. It is equal only if an approver's edit made it so."""
    is_parent_abandoned: bool
    """Whether a delegation requested the effect, and then failed or was no longer awaited."""
    precedes_in_task: bool
    """Whether the graph task of the delegation `parent_call_id` got the effect's result, or that of its delegation,
    before it made this delegation."""


@query
def list_equal_effects(*, parent_call_id: str, name: str, identity: str) -> list[EqualEffectRow]:
    """Return the execution's effects that have no business key, have not failed, and may have the input `identity`."""


class UnmatchedEffectRow(NamedTuple):
    id: str


@query
def list_unmatched_retried_effects(
    *, parent_call_id: str, specialist: str, task_identity: str, name: str
) -> list[UnmatchedEffectRow]:
    """Return the effects `name` that may be applied and that the delegation `parent_call_id` has not requested, of the
    failed or withdrawn delegations to `specialist` with the input `task_identity`."""


@query
def insert_nested_call(
    *, parent_call_id: str, call_id: str, name: str, receipt: str, has_undo: bool, input: bytes, evidence: bytes | None
) -> None:
    """Insert a nested call in the step and the graph task of its delegation."""


class NestedResultRow(NamedTuple):
    output: bytes | None
    output_size: int
    is_output_encrypted: bool
    edited_input: bytes | None


@query
def get_nested_result(*, id: str, max_inline_bytes: int) -> list[NestedResultRow]:
    """Return a call's output and its edited input, each only if it fits in `max_inline_bytes`."""


@query
def read_output_chunk(*, chunk_index: int, encrypted_chunk_size: int, chunk_size: int, id: str) -> list[ChunkRow]:
    """Return one chunk of a call's output."""


@query
def stop_execution(*, id: str, attention: str) -> None:
    """Stop an execution for an operator."""

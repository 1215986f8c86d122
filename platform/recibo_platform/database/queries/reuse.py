"""Calls without a business key that reuse the result of an earlier call, which `Receipt.reused_call_id` names."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class ReusedCallRow(NamedTuple):
    receipt: str
    output: bytes | None
    edited_input: bytes | None
    is_pending: bool
    is_undone: bool


@query
def get_reused_call(*, call_id: str, reused_call_id: str) -> list[ReusedCallRow]:
    """Return the call `reused_call_id`, and whether `call_id` must wait for its result."""


class ReusableCallRow(NamedTuple):
    id: str
    input: bytes
    requested: bytes | None


@query
def list_reusable_calls(*, id: str, name: str, kind: str) -> list[ReusableCallRow]:
    """Return an execution's calls of one effect or child flow, except failed effects."""


class FailedTurnCallRow(NamedTuple):
    id: str
    receipt: str
    step: str | None
    task: str | None
    input: bytes
    requested: bytes | None
    output: bytes | None
    undo_state: str | None
    turn: int
    heads: str | None
    """Null unless the turn follows the last completed one."""
    parent: str | None
    has_ended: bool
    is_current: bool
    completed_heads: str


@query
def list_failed_turn_calls(*, id: str, includes_all: bool) -> list[FailedTurnCallRow]:
    """Return the effects and children of every turn since the last completed one, and of their descendants.

    With `includes_all`, return those of all turns up to the current one, as if that one had ended too.
    """

"""Executions that a call of another execution started."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_platform.database.query import query


class ChildRequestRow(NamedTuple):
    input: bytes
    labels: str
    priority: int
    depth: int
    requested_via: str | None
    requester_display_name: str | None
    tenant: str | None
    ancestor_flows: list[str]


@query
def get_child_request(*, id: str) -> list[ChildRequestRow]:
    """Return the input of a child call, and the fields that the child inherits from its parent."""


@query
def link_children_to_parents(*, children: str) -> None:
    """Link each new execution in the JSON batch `children` to the call that started it."""


class ChildOutcomeRow(NamedTuple):
    status: str
    output: bytes | None
    error: str | None
    is_finished: bool


@query
def get_child_outcome(*, id: str) -> list[ChildOutcomeRow]:
    """Return the result of a child execution."""


@query
def mark_parent_call_due(*, call_id: str) -> None:
    """Make a call that waits for its child due."""


@query
def orphan_children(*, id: str) -> None:
    """Mark the children of an execution's open calls as orphaned, so that the ledger cancels them."""


@query
def find_open_call(*, call_id: str) -> list[CallIdRow]:
    """Return a row if the call is unsettled."""

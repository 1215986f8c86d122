"""Compensation after an execution has failed or was cancelled."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.query import query


class UndoBlockedRow(NamedTuple):
    is_blocked: bool


@query
def check_undo_blocked(*, undoing: str | None, id: str) -> list[UndoBlockedRow]:
    """Return whether the next undo must wait."""


class PendingUndoRow(NamedTuple):
    has_pending_undo: bool


@query
def check_pending_undo(*, id: str) -> list[PendingUndoRow]:
    """Return whether an applied effect of the execution has an undo that was not opened yet."""


class AppliedEffectRow(NamedTuple):
    id: str
    receipt: str
    input: bytes
    output: bytes


@query
def take_next_undo(*, id: str) -> list[AppliedEffectRow]:
    """Clear the undo flag of the latest applied effect that has one, and return that effect."""


@query
def insert_undo_call(
    *, effect: str, key: str | None, undoes: str, call_id: str, id: str, name: str, receipt: str, input: bytes
) -> None:
    """Insert the call that undoes the call `undoes`, and mark that call's business key as undone."""


class EventNumberRow(NamedTuple):
    number: int


@query
def find_undone_event(*, id: str) -> list[EventNumberRow]:
    """Return a row if the execution already has an `execution.undone` event."""

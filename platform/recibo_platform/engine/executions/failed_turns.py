"""Loads the effects of the failed and cancelled turns since a conversation's last completed turn.

For a branch, that is the last completed turn in its ancestry, and every later turn counts as failed.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic_core import from_json

from recibo_contracts.calls.models import SETTLED_STATES, Receipt
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.call_service import parse_receipt


@dataclass(eq=False)
class TurnCall:
    """An effect or a child of a turn, or of one of the turn's descendants."""

    row: queries.reuse.FailedTurnCallRow
    """A row of the query `list_failed_turn_calls`."""
    receipt: Receipt
    parent: TurnCall | None
    """The call that started its execution. None for a call of the turn itself."""
    is_outstanding: bool = False
    """Whether this is an effect that is or may yet be applied and is not undone, or a child with such an effect."""

    @functools.cached_property
    def root(self) -> TurnCall:
        """The turn's own call that led to this one."""
        return self.parent.root if self.parent else self

    def link_parent(self, calls_by_id: Mapping[str, TurnCall]) -> None:
        """Set `parent` to the call that the row names, if `calls_by_id` contains it."""
        self.parent = calls_by_id.get(self.row.parent) if self.row.parent else None

    def mark_outstanding(self) -> None:
        """Set `is_outstanding` on this call and on all its ancestors."""
        self.is_outstanding = True
        if self.parent:
            self.parent.mark_outstanding()


@dataclass(frozen=True)
class FailedTurn:
    """The turn whose state the next execution continues from."""

    heads: dict[str, str]
    calls: list[TurnCall]
    is_abandoned: bool = False
    """Whether a branch starts at `heads`. `calls` are then those of all later steps, and have a notice of their own."""


@dataclass(frozen=True)
class FailedTurns:
    outstanding_calls: list[TurnCall]
    reusing_call_ids: dict[str, str]
    """For each call whose result the current turn has already claimed, the id of the claiming call."""
    latest: FailedTurn | None
    """The latest turn with an outstanding call."""
    completed_heads: dict[str, str]
    """The heads of the last completed turn, which an execution has until its first commit."""
    calls: list[TurnCall]


async def load_failed_turns(session: Session, execution_id: str, *, includes_all: bool = False) -> FailedTurns:
    """With `includes_all`, load every turn of the conversation, including the current one."""
    rows = await queries.reuse.list_failed_turn_calls(session, id=execution_id, includes_all=includes_all)
    calls: dict[str, TurnCall] = {}
    reusing_call_ids = {}
    for row in rows:
        receipt = parse_receipt(row.receipt, row.id)
        if not row.is_current:
            calls[row.id] = TurnCall(row, receipt, None)
        elif receipt.reused_call_id and receipt.state not in ("failed", "cancelled"):
            reusing_call_ids[receipt.reused_call_id] = row.id
    for call in calls.values():
        call.link_parent(calls)
    for call in calls.values():
        if _may_be_applied(call) and call.receipt.reused_call_id not in calls:
            call.mark_outstanding()
    outstanding_calls = [call for call in calls.values() if call.is_outstanding]
    latest = None
    if outstanding_calls and (row := outstanding_calls[-1].row).heads:
        latest = FailedTurn(from_json(row.heads), [call for call in calls.values() if call.row.turn == row.turn])
    completed_heads = from_json(rows[0].completed_heads) if rows else {}
    return FailedTurns(outstanding_calls, reusing_call_ids, latest, completed_heads, list(calls.values()))


def _may_be_applied(call: TurnCall) -> bool:
    receipt = call.receipt
    # A failed turn's child keeps running, so its pending calls can still start.
    if receipt.state not in SETTLED_STATES:
        return receipt.may_have_side_effects or not call.row.has_ended
    is_applied = receipt.state == "completed" and (receipt.kind == "effect" or receipt.reused_call_id is not None)
    return is_applied and call.row.undo_state != "done"

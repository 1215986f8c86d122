"""Finds the earlier call whose result a specialist's new effect must reuse instead of being applied a second time."""

from pydantic_core import from_json

from recibo_contracts.calls.models import Receipt
from recibo_contracts.calls.repeat_choices import encode_choice
from recibo_contracts.http import Attention
from recibo_contracts.ids import get_execution_id
from recibo_ledger.nested_calls.attention import (
    build_changed_retry_attention,
    build_fork_attention,
    build_repeat_attention,
)
from recibo_platform.database import queries
from recibo_platform.database.queries.nested_calls import NestedCallScopeRow
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.receipts import parse_receipt
from recibo_platform.engine.executions.failed_turns import load_failed_turns


async def find_earlier_call(
    session: Session, parent: Receipt, effect: Receipt, input: bytes, scope: NestedCallScopeRow
) -> str | Attention | None:
    """Return the id of the call that `effect` reuses, a reason to stop, or None if `effect` is new.

    The transaction must hold the execution's lock, so that a parallel duplicate finds the call that is then opened.
    """
    released = scope.released or []
    is_deduplicated = not (effect.key or effect.repeatable or encode_choice("release", effect.id) in released)
    if is_deduplicated and (duplicate := await _find_duplicate(session, parent, effect, input, released)):
        return duplicate
    if is_deduplicated and (reason := await _check_retried_delegations(session, parent, effect, input, released)):
        return reason
    if scope.may_follow_failed_turn and not effect.key and (call_id := await _find_failed_turn_call(session, effect)):
        return call_id
    return await _find_inherited_call(session, parent, effect, input, released) if scope.has_inherited_calls else None


async def _find_duplicate(
    session: Session, parent: Receipt, effect: Receipt, input: bytes, released: list[str]
) -> str | Attention | None:
    rows = await queries.nested_calls.list_equal_effects(
        session, parent_call_id=parent.id, name=effect.name, identity=effect.input_identity or ""
    )
    rows = [row for row in rows if row.edited_input is None or from_json(row.edited_input) == from_json(input)]
    if effect.from_model or effect.tool_name or (parent.nested_rules and parent.nested_rules.is_from_tool):
        return rows[-1].id if rows else None
    repeated_ids = [row.id for row in rows if row.parent_call_id == parent.id]
    # A delegation that follows an abandoned one is its retry.
    if not repeated_ids and (retried_ids := [row.id for row in rows if row.is_parent_abandoned]):
        return retried_ids[-1]
    if not (repeated_ids := repeated_ids or [row.id for row in rows if row.precedes_in_task]):
        return None
    if encode_choice("reuse", effect.id) in released:
        return repeated_ids[-1]
    return build_repeat_attention(parent, effect, repeated_ids[-1])


async def _check_retried_delegations(
    session: Session, parent: Receipt, effect: Receipt, input: bytes, released: list[str]
) -> Attention | None:
    """Return a reason to stop if `effect` may replace one of an abandoned delegation that had the same input.

    A new delegation gets none of the recorded model responses, so its model may choose another input for the effect.
    """
    if parent.input_identity is None:
        return None
    rows = await queries.nested_calls.list_unmatched_retried_effects(
        session, parent_call_id=parent.id, specialist=parent.name, task_identity=parent.input_identity, name=effect.name
    )
    blocking_ids = [row.id for row in rows if row.id not in released]
    return build_changed_retry_attention(parent, effect.name, input, blocking_ids) if blocking_ids else None


async def _find_failed_turn_call(session: Session, effect: Receipt) -> str | None:
    """Return an equal effect of a failed turn that no call of the current turn has reused."""
    turns = await load_failed_turns(session, get_execution_id(effect.id))
    receipts = (call.receipt for call in turns.outstanding_calls if call.receipt.id not in turns.reusing_call_ids)
    return next((receipt.id for receipt in receipts if _is_same_request(receipt, effect)), None)


async def _find_inherited_call(
    session: Session, parent: Receipt, effect: Receipt, input: bytes, released: list[str]
) -> str | Attention | None:
    """Match `effect` with the effects that the family of a fork applied after the fork's checkpoint."""
    blocking_ids = []
    for row in await queries.orchestrator.list_inherited_calls(session, id=get_execution_id(effect.id)):
        receipt = parse_receipt(row.receipt, row.id) if row.receipt else None
        if receipt and receipt.state == "completed" and _is_same_request(receipt, effect):
            return receipt.id
        if (receipt is None or (receipt.kind, receipt.name) == ("effect", effect.name)) and row.id not in released:
            blocking_ids.append(row.id)
    return build_fork_attention(parent, effect.name, input, blocking_ids) if blocking_ids else None


def _is_same_request(earlier: Receipt, effect: Receipt) -> bool:
    return (earlier.kind, earlier.name, earlier.key, earlier.input_identity) == (
        effect.kind,
        effect.name,
        effect.key,
        effect.input_identity,
    )

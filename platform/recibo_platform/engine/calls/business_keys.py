"""Releases the business key of an undone effect, and marks the calls that are deadlocked on business keys."""

from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Call, Principal, Receipt
from recibo_contracts.errors import Conflict, NotFound
from recibo_contracts.ids import compute_undo_id
from recibo_platform.audit.actions import record_action
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.engine.calls import call_service, key_cycles


async def release_key(service: call_service.CallService, call_id: str, principal: Principal) -> None:
    """Let an undone effect be applied again under its business key, with a new idempotency key.

    `call_id` is the call that was undone, or one that failed with `key_conflict` because of it. The request is about
    that one application of the effect, so repeating it never releases the key a second time.
    """
    calls = await call_service.load_calls(service.database, [call_id])
    if not calls:
        raise NotFound(
            f"There is no call {call_id}. If it is no longer stored, pass a call that failed with key_conflict."
        )
    receipt = calls[0].receipt
    if receipt.key is None:
        raise Conflict(f"Call {call_id} has no business key. Pass the call of the effect that was undone.")
    if receipt.key_released_by:
        return
    owner_id = receipt.conflicts_with or call_id

    async with service.database.transaction() as session:
        if not await queries.business_keys.release_business_key(
            session, effect=receipt.name, key=receipt.key, owner_call_id=owner_id
        ):
            raise Conflict(
                f"Call {owner_id} does not hold an undone business key: its effect was not undone, "
                "or the key was already released."
            )
        # The undo is read after the key, because one transaction opens the undo and marks the key as undone.
        await _check_undo_completed(session, owner_id)
        await record_action(session, "release_key", principal, call_id, {"owner_call_id": owner_id})
        updated_calls = await call_service.apply_transition(
            session, {owner_id, call_id}, lambda call: state_machine.record_key_release(call, principal, owner_id)
        )
    await service.publish_notifications(updated_calls)


async def _check_undo_completed(session: Session, owner_id: str) -> None:
    """An undo that is no longer stored has completed, because an execution with an unfinished undo is never removed."""
    for undo in await call_service.load_calls(session, [compute_undo_id(owner_id)]):
        if not _is_undo_completed(undo.receipt):
            raise Conflict(
                f"The business key of call {owner_id} can't be released until its undo has completed. "
                f"The undo, call {undo.receipt.id}, is {undo.receipt.state}: recibo show {undo.receipt.id}"
            )


def _is_undo_completed(undo: Receipt) -> bool:
    is_done_manually = undo.state == "failed" and undo.resolved_by is not None and not undo.alert
    return undo.state == "completed" or is_done_manually


async def mark_key_cycles(service: call_service.CallService) -> None:
    """Mark each call that is part of a cycle of waits for business keys, and unmark each call that no longer is."""
    rows = await queries.business_keys.list_key_waits(service.database)
    waits = [key_cycles.KeyWait(row.id, row.owner_call_id, row.blocked_executions) for row in rows if row.owner_call_id]
    cycles = key_cycles.find_cycles(waits)
    call_ids = [row.id for row in rows if row.is_marked or row.id in cycles]

    def update_cycle(call: Call) -> None:
        cycle = cycles.get(call.receipt.id)
        state_machine.set_key_cycle(call, cycle, key_cycles.describe_cycle(cycle).message if cycle else None)

    await service.update_available_calls(call_ids, update_cycle)

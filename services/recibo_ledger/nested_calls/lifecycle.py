"""Propagates the end of a nested call to its delegation, and the end of a delegation to its nested calls.

Both kinds of call stay due when they settle, until this module has processed them. No crash can lose a propagation.
"""

import functools

from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import SETTLED_STATES
from recibo_platform.database import queries
from recibo_platform.engine.calls.call_service import CallService, StoredCall

_QUARANTINED_PARENT_DELAY_SECONDS = 5.0


def is_nested_work(call: StoredCall) -> bool:
    """Return whether `propagate_settlements` handles the due `call`."""
    return call.receipt.state in SETTLED_STATES or call.receipt.wait_reason == "nested"


async def propagate_settlements(call_service: CallService, calls: list[StoredCall]) -> None:
    """Process the due `calls`. One that is modified concurrently stays due."""
    for call in calls:
        if call.due_at is None or call.now < call.due_at:
            continue
        if parent_call_id := call.receipt.parent_call_id:
            resume = functools.partial(state_machine.resume_delegation, settled_call_id=call.receipt.id)
            if await call_service.update_parsable_calls([parent_call_id], resume):
                state_machine.clear_due_time(call)
            else:
                call.postpone_due_time(_QUARANTINED_PARENT_DELAY_SECONDS)
        else:
            await _close_delegation(call_service, call)
    await call_service.save_if_version_matches(*calls)


async def _close_delegation(call_service: CallService, call: StoredCall) -> None:
    """Withdraw the open nested calls of a delegation that has ended, and record its failure once none is open."""
    database, call_id = call_service.database, call.receipt.id
    rows = await queries.nested_calls.list_nested_calls(database, parent_call_id=call_id)
    if open_ids := [row.id for row in rows if row.settled_at is None]:
        await call_service.update_parsable_calls(open_ids, state_machine.withdraw_nested_call)
    if call.receipt.pending_error and not open_ids:
        applied_rows = [row for row in rows if row.kind == "effect" and row.state == "completed"]
        nested_ids = {row.id for row in rows}
        state_machine.finish_failure(
            call, [(row.name, row.id) for row in applied_rows if row.reused_call_id not in nested_ids]
        )
    else:
        state_machine.clear_due_time(call)

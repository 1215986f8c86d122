"""In-memory implementations of the statements in undo.sql."""

from recibo_platform.database import queries
from recibo_platform.database.queries.undo import AppliedEffectRow, EventNumberRow, PendingUndoRow, UndoBlockedRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Call, Tables


@implements(queries.undo.check_undo_blocked)
def check_undo_blocked(db: Tables, *, undoing: str | None, id: str) -> list[UndoBlockedRow]:
    if last := db.calls.get(undoing or ""):
        return [UndoBlockedRow(is_blocked=last.is_open or last.alert)]
    return [UndoBlockedRow(is_blocked=any(call.is_open for call in db.list_calls(id)))]


@implements(queries.undo.check_pending_undo)
def check_pending_undo(db: Tables, *, id: str) -> list[PendingUndoRow]:
    return [PendingUndoRow(has_pending_undo=any(call.undo and call.state == "completed" for call in db.list_calls(id)))]


@implements(queries.undo.take_next_undo)
def take_next_undo(db: Tables, *, id: str) -> list[AppliedEffectRow]:
    applied = [call for call in db.list_calls(id) if call.undo and call.state == "completed"]
    if not applied:
        return []
    db.put(latest := max(applied, key=lambda call: call.position or 0)._replace(undo=False))
    assert latest.output is not None  # The call has completed.
    return [AppliedEffectRow(id=latest.id, receipt=latest.receipt, input=latest.input, output=latest.output)]


@implements(queries.undo.insert_undo_call)
def insert_undo_call(
    db: Tables,
    *,
    effect: str,
    key: str | None,
    undoes: str,
    call_id: str,
    id: str,
    name: str,
    receipt: str,
    input: bytes,
) -> None:
    if key is not None and (stored_key := db.keys.get((effect, key))) and stored_key.owner_call_id == undoes:
        db.keys[effect, key] = stored_key._replace(undone=True)
    db.put(db.executions[id]._replace(undoing=call_id))
    db.put(Call(call_id, db.get_last_event_number(id) + 1, name, receipt, input, db.now, done=True))


@implements(queries.undo.find_undone_event)
def find_undone_event(db: Tables, *, id: str) -> list[EventNumberRow]:
    return [EventNumberRow(number=event.number) for event in db.events[id] if event.type == "execution.undone"]

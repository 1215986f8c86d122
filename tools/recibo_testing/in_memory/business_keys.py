"""In-memory implementations of the statements in business_keys.sql."""

from pydantic_core import from_json

from recibo_platform.database import queries
from recibo_platform.database.queries.business_keys import (
    BusinessKeyRow,
    KeyGenerationRow,
    KeyOwnerRow,
    KeyWaitRow,
    RequestedInputRow,
)
from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import BusinessKey, Call, Tables


def get_key(db: Tables, call: Call) -> BusinessKey | None:
    return db.keys.get((call.name, from_json(call.receipt).get("key")))


def is_provisional(db: Tables, owner: Call, reusing_call_id: str) -> bool:
    def get_root(call_id: str) -> str:
        execution = db.get_execution(call_id)
        return get_root(execution.parent) if execution.parent else execution.id

    unfinished = db.get_execution(owner.id).status != "completed"
    return owner.undo and owner.state == "completed" and unfinished and get_root(owner.id) != get_root(reusing_call_id)


@implements(queries.business_keys.claim_unused_keys)
def claim_unused_keys(db: Tables, *, effects: list[str], keys: list[str], call_ids: list[str]) -> list[CallIdRow]:
    rows = []
    for effect, key, call_id in sorted(zip(effects, keys, call_ids, strict=True), key=lambda request: request[:2]):
        if (effect, key) not in db.keys:
            db.keys[effect, key] = BusinessKey(owner_call_id=call_id)
            rows.append(CallIdRow(id=call_id))
    return rows


@implements(queries.business_keys.lock_business_key)
def lock_business_key(db: Tables, *, effect: str, key: str, call_id: str) -> list[BusinessKeyRow]:
    stored_key = db.keys.get((effect, key), BusinessKey())
    owner_call_id = stored_key.owner_call_id or call_id
    db.keys[effect, key] = stored_key._replace(owner_call_id=owner_call_id)
    return [BusinessKeyRow(owner_call_id=owner_call_id, undone=stored_key.undone, generation=stored_key.generation)]


@implements(queries.business_keys.get_key_owner)
def get_key_owner(db: Tables, *, call_id: str, owner_call_id: str) -> list[KeyOwnerRow]:
    owner = db.calls[owner_call_id]
    return [
        KeyOwnerRow(
            receipt=owner.receipt,
            output=owner.output,
            edited_input=owner.edited_input,
            is_provisional=is_provisional(db, owner, call_id),
        )
    ]


@implements(queries.business_keys.list_requested_inputs)
def list_requested_inputs(db: Tables, *, ids: list[str]) -> list[RequestedInputRow]:
    return [
        RequestedInputRow(id=call.id, input=call.requested or call.input) for call in map(db.calls.__getitem__, ids)
    ]


@implements(queries.business_keys.list_undoable_key_owners)
def list_undoable_key_owners(db: Tables, *, execution_ids: list[str]) -> list[CallIdRow]:
    return [
        CallIdRow(id=call.id)
        for execution_id in execution_ids
        for call in db.list_calls(execution_id)
        if (key := get_key(db, call)) and key.owner_call_id == call.id
        if key.undone or (call.undo and call.state == "completed")
    ]


@implements(queries.business_keys.transfer_business_key)
def transfer_business_key(db: Tables, *, call_id: str, effect: str, key: str) -> None:
    db.keys[effect, key] = db.keys[effect, key]._replace(owner_call_id=call_id)


@implements(queries.business_keys.release_business_key)
def release_business_key(db: Tables, *, effect: str, key: str, owner_call_id: str) -> list[KeyGenerationRow]:
    stored_key = db.keys.get((effect, key))
    if stored_key is None or stored_key.owner_call_id != owner_call_id or not stored_key.undone:
        return []
    db.keys[effect, key] = BusinessKey(generation=stored_key.generation + 1)
    return [KeyGenerationRow(generation=stored_key.generation + 1)]


@implements(queries.business_keys.list_key_waits)
def list_key_waits(db: Tables) -> list[KeyWaitRow]:
    return [
        KeyWaitRow(
            id=call.id,
            is_marked=call.alert,
            owner_call_id=owner_call_id,
            blocked_executions=_list_blocked_executions(db, call.id),
        )
        for call in db.calls.values()
        if call.wait_reason == "key" and ((owner_call_id := _find_provisional_owner(db, call)) or call.alert)
    ]


def _find_provisional_owner(db: Tables, call: Call) -> str | None:
    key = get_key(db, call)
    if key is None or key.owner_call_id is None or call.due_at is not None or "shares" in from_json(call.receipt):
        return None
    return key.owner_call_id if is_provisional(db, db.calls[key.owner_call_id], call.id) else None


def _list_blocked_executions(db: Tables, call_id: str | None) -> list[str]:
    if (
        call_id is None
        or not db.calls[call_id].is_open
        or (execution := db.get_execution(call_id)).ended_at is not None
    ):
        return []
    return [execution.id, *_list_blocked_executions(db, execution.parent)]

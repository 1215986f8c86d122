"""In-memory implementations of the statements in signals.sql."""

from pydantic_core import from_json

from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_platform.database.queries.signals import SchemaDigestRow, SignalRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Call, Signal, Tables


def _find_signal(db: Tables, call_id: str) -> int | None:
    """Return the id of the signal that `call_id` took before, or else of the oldest unassigned one."""
    expected = get_execution_id(call_id), db.calls[call_id].name
    signals = [(id, signal) for id, signal in db.signals.items() if (signal.execution, signal.name) == expected]
    return next((id for taker in (call_id, None) for id, signal in signals if signal.taken_by == taker), None)


@implements(queries.signals.list_waits_without_signal)
def list_waits_without_signal(db: Tables, *, ids: list[str]) -> list[CallIdRow]:
    return [CallIdRow(id=id) for id in ids if _find_signal(db, id) is None]


@implements(queries.signals.take_signal)
def take_signal(db: Tables, *, call_id: str, execution_id: str, name: str) -> list[SignalRow]:
    if (id := _find_signal(db, call_id)) is None:
        return []
    db.signals[id] = db.signals[id]._replace(taken_by=call_id)
    return [SignalRow(payload=db.signals[id].payload, format=db.signals[id].format)]


@implements(queries.signals.discard_signal)
def discard_signal(db: Tables, *, execution_id: str, name: str, call_id: str) -> None:
    for id in [id for id, signal in db.signals.items() if signal.taken_by == call_id]:
        db.signals[id] = db.signals[id]._replace(taken_by="")


@implements(queries.signals.release_signal)
def release_signal(db: Tables, *, call_id: str, name: str) -> None:
    for id in [id for id, signal in db.signals.items() if signal.taken_by == call_id]:
        db.signals[id] = db.signals[id]._replace(taken_by=None)
        for call in db.list_calls(get_execution_id(call_id)):
            if call.wait_reason == "signal" and call.name == name:
                db.mark_due(call)


def _list_waits(db: Tables, execution_id: str, name: str) -> list[Call]:
    return [call for call in db.list_calls(execution_id) if call.wait_reason == "signal" and call.name == name]


@implements(queries.signals.list_awaited_schemas)
def list_awaited_schemas(db: Tables, *, id: str, name: str) -> list[SchemaDigestRow]:
    return [
        SchemaDigestRow(digest=digest)
        for digest in {from_json(call.receipt)["schema"] for call in _list_waits(db, id, name)}
    ]


@implements(queries.signals.find_signal_by_key)
def find_signal_by_key(db: Tables, *, id: str, name: str, key: str | None) -> list[SignalRow]:
    return [
        SignalRow(payload=signal.payload, format=signal.format)
        for signal in db.signals.values()
        if key and signal[:3] == (id, name, key)
    ]


@implements(queries.signals.insert_signal)
def insert_signal(db: Tables, *, id: str, name: str, key: str | None, payload: bytes) -> None:
    db.signals[len(db.signals)] = Signal(id, name, key, payload)
    for call in _list_waits(db, id, name):
        db.mark_due(call)

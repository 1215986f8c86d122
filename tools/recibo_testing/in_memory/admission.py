"""In-memory implementations of the statements in admission.sql, without rate limits or fairness keys."""

from recibo_platform.database import queries
from recibo_platform.database.queries.admission import AdmissionRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.admission.create_throttle)
def create_throttle(db: Tables, *, name: str) -> None:
    return None


@implements(queries.admission.rank_waiting_calls)
def rank_waiting_calls(db: Tables, *, name: str, limit: int) -> None:
    return None


@implements(queries.admission.admit_calls)
def admit_calls(
    db: Tables,
    *,
    burst: float | None,
    rate: float | None,
    name: str,
    max_concurrency: int | None,
    slots_per_worker: int,
    locked_ids: list[str],
) -> list[AdmissionRow]:
    calls = [call for call in db.calls.values() if call.name == name]
    waiting = sorted(
        (call for call in calls if call.is_awaiting_admission),
        key=lambda call: (-db.get_execution(call.id).priority, call.id),
    )
    admitted = waiting[: max(slots_per_worker - sum(call.queued and call.id not in locked_ids for call in calls), 0)]
    for call in admitted:
        db.put(call._replace(is_awaiting_admission=False, queued=True))
    return [
        AdmissionRow(
            call_ids=[call.id for call in admitted],
            receipts=[call.receipt for call in admitted],
            now=db.now,
            has_throttle=True,
            has_more=len(waiting) > len(admitted),
        )
    ]

"""In-memory implementations of the statements in circuit_breakers.sql."""

from pydantic_core import from_json

from recibo_platform.database import queries
from recibo_platform.database.queries.circuit_breakers import BreakerStateRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.circuit_breakers.list_breaker_states)
def list_breaker_states(db: Tables, *, names: list[str]) -> list[BreakerStateRow]:
    rows = sorted(db.breakers.items())
    return [
        BreakerStateRow(name=name, failures=failures, failed_at=at) for name, (failures, at) in rows if name in names
    ]


@implements(queries.circuit_breakers.record_failure_counts)
def record_failure_counts(db: Tables, *, counts: str) -> None:
    for item in from_json(counts):
        before = 0 if item["closes"] else db.breakers.get(item["name"], (0, 0))[0]
        db.breakers[item["name"]] = before + item["failures"], db.now

"""In-memory implementations of the statements in leases.sql. The only orchestrator's lease never expires."""

from recibo_platform.database import queries
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.leases.renew_lease)
def renew_lease(
    db: Tables, *, id: str, serves: list[str], lease_seconds: float, start_token: str | None
) -> list[queries.leases.RenewedLeaseRow]:
    return [queries.leases.RenewedLeaseRow(now=db.now)]

"""In-memory implementations of the statements in access.sql."""

from recibo_platform.database import queries
from recibo_platform.database.queries.access import OwnershipRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.access.get_execution_ownership)
def get_execution_ownership(db: Tables, *, id: str) -> list[OwnershipRow]:
    if (execution := db.executions.get(id)) is None:
        return []
    return [
        OwnershipRow(
            tenant=execution.tenant,
            flow=execution.flow,
            ancestor_flows=execution.ancestor_flows,
            requested_by=execution.requested_by,
            requested_via=None,
        )
    ]

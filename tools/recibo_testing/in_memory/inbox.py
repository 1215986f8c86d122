"""In-memory implementations of the statements in inbox.sql. The test kit lists no past decisions."""

from recibo_platform.database import queries
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.inbox.insert_decision)
def insert_decision(
    db: Tables, *, call_id: str, principal: str, tenant: str | None, approved: bool | None, comment: str | None
) -> None:
    return None

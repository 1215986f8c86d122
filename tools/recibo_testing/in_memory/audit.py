"""In-memory implementations of the statements in audit.sql. The test kit keeps no audit log."""

from recibo_platform.database import queries
from recibo_platform.database.queries.audit import LogStartRow
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.tables import Tables


@implements(queries.audit.enqueue_audit_entries)
def enqueue_audit_entries(db: Tables, *, secrets: bytearray, entries: str, lacks_signature: bool) -> list[LogStartRow]:
    return [LogStartRow(is_started=False)]

"""Records an operator's statements about a database restore."""

from recibo_contracts.calls import state_machine
from recibo_platform.audit.actions import RESTORE_ACTION
from recibo_platform.audit.database_commands import record_database_command
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import Transaction, open_connection
from recibo_platform.database.migrate import migrate_database, open_database
from recibo_platform.engine.calls import call_service
from recibo_platform.engine.restore_detector import verify_marks


async def mark_restored(settings: Settings) -> int:
    """Record a restore, whether or not Recibo could detect it. Return the number of executions marked."""
    await migrate_database(settings)
    # A pooled connection would itself detect a restored dump, so one restore would be recorded twice.
    async with await open_connection(settings) as connection, connection.transaction():
        session = Transaction(connection)
        (row,) = await queries.restore.detect_restore(session, forced=True)
        await record_database_command(session, settings, RESTORE_ACTION)
    return int(row.execution_count)


async def mark_nothing_lost(settings: Settings) -> int:
    """Record that the latest restore lost no writes, and return the number of executions unmarked.

    Effects that were blocked only by that restore are queued, and the outbox relay publishes them.
    """
    async with open_database(settings) as database, database.transaction() as session:
        # Calls cannot be loaded from a server that no service has verified yet.
        (server,) = await queries.restore.get_current_server(session)
        await verify_marks(session, server, [], has_all_marks=True)
        cleared_rows = await queries.restore.clear_latest_restore(session)
        await record_database_command(session, settings, "record_nothing_lost")
        open_call_ids = [row.call_id for row in cleared_rows if row.call_id]
        await call_service.apply_transition(
            session,
            open_call_ids,
            lambda call: state_machine.clear_restore_attempt(call, cleared_rows[0].restored_at),
            quarantined_ids=set(),
        )
    return len({row.execution_id for row in cleared_rows})

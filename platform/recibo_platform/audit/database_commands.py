"""Records the CLI commands that act on the database directly. They have no token, so the actor is the local user."""

import getpass
import os
import socket

from recibo_contracts.calls.models import Principal
from recibo_platform.audit.actions import DATABASE_SUBJECT, record_action
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import Transaction, open_connection
from recibo_platform.database.query import Session
from recibo_platform.database.read_only import check_writable
from recibo_platform.encryption.audit_keys import audit_keyring


async def record_database_command(session: Session, settings: Settings, action: str) -> None:
    """Record `action` with the tree's current size. It is signed only if `settings` has a private audit key."""
    audit_keyring.load_keys(settings.audit_keys.get_secret_value())
    (stored,) = await queries.audit.get_audit_head(session)
    tree_size = 0 if stored.last_index is None else stored.last_index + 1
    operator = Principal(name=f"{_get_user_name()}@{socket.gethostname()}", roles=())
    await record_action(session, action, operator, DATABASE_SUBJECT, {"tree_size": tree_size})


async def record_command_start(settings: Settings, action: str) -> None:
    """Record a command of many transactions before its first one."""
    async with await open_connection(settings) as connection:
        await check_writable(session := Transaction(connection))
        await record_database_command(session, settings, action)


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except OSError:  # A container's user may have no name.
        return str(os.getuid())

"""Migrates the database to this release's version. Any number of replicas may do so concurrently."""

import contextlib
from collections.abc import AsyncIterator
from importlib.resources import files

import psycopg
from psycopg import errors

from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import (
    DEFAULT_LOCK_TIMEOUT,
    PostgresDatabase,
    Transaction,
    describe_database_error,
    open_connection,
    open_pool,
)
from recibo_platform.database.executor import Connection
from recibo_platform.database.key_rotation import load_keys
from recibo_platform.database.privileges import (
    create_recibo_schema,
    describe_missing_privileges,
    select_langgraph_schema,
)
from recibo_platform.database.read_only import check_writable
from recibo_platform.encryption.audit_keys import audit_keyring

MIGRATIONS = {int(file.name[:4]): file for file in files(__package__).joinpath("migrations").iterdir()}
ADVISORY_LOCK_ID = 0x7265_6369_626F


async def fetch_applied_versions(connection: Connection) -> set[int]:
    cursor = await connection.execute("select to_regclass('recibo.migrations') is not null")
    if await cursor.fetchone() != (True,):
        return set()
    return {version async for (version,) in await connection.execute("select version from recibo.migrations")}


async def migrate_database(settings: Settings) -> list[int]:
    """Apply the missing migrations, all or none, and return their versions."""
    try:
        async with await open_connection(settings) as connection:
            try:
                return await _migrate_in_transaction(connection)
            except errors.InsufficientPrivilege as error:
                advice = await describe_missing_privileges(connection)
                raise SetupError(f"Can't migrate the database: {describe_database_error(error)}. {advice}") from None
    except (psycopg.Error, Unavailable) as error:
        raise SetupError(f"Can't migrate the database: {describe_database_error(error)}") from None


async def _migrate_in_transaction(connection: Connection) -> list[int]:
    if await fetch_applied_versions(connection) == MIGRATIONS.keys():
        return []
    await check_writable(Transaction(connection))
    async with connection.transaction():
        # A replica that waited for the lock must see the previous holder's writes, and a paused holder must lose the
        # lock.
        await connection.execute("set transaction isolation level read committed")
        await connection.execute("set local idle_in_transaction_session_timeout = '10s'")
        await connection.execute("select pg_advisory_xact_lock(%s)", (ADVISORY_LOCK_ID,))
        return await _apply_missing_migrations(connection)


async def _apply_missing_migrations(connection: Connection) -> list[int]:
    await create_recibo_schema(connection)
    await connection.execute(
        "create table if not exists recibo.migrations (version integer primary key, at timestamptz default now())"
    )
    applied_versions = await fetch_applied_versions(connection)
    if unknown_versions := applied_versions - MIGRATIONS.keys():
        raise SetupError(f"The database is at version {max(unknown_versions)}, from a later release. Upgrade Recibo.")
    missing_versions = sorted(MIGRATIONS.keys() - applied_versions)
    if not applied_versions:
        await select_langgraph_schema(connection)
    for version in missing_versions:
        await connection.execute(MIGRATIONS[version].read_bytes())
        await connection.execute("insert into recibo.migrations (version) values (%s)", (version,))
    return missing_versions


@contextlib.asynccontextmanager
async def open_database(
    settings: Settings, lock_timeout: str = DEFAULT_LOCK_TIMEOUT
) -> AsyncIterator[PostgresDatabase]:
    """Migrate the database, load the encryption and audit keys, and open a connection pool."""
    audit_keyring.load_keys(settings.audit_keys.get_secret_value())
    await migrate_database(settings)
    async with await open_connection(settings) as connection:
        await load_keys(settings, connection)
    async with open_pool(settings, lock_timeout=lock_timeout) as database:
        yield database

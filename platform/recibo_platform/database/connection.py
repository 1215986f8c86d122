"""Connections to PostgreSQL."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, Protocol

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.config.connection_urls import PASSWORD_ESCAPE_ADVICE, is_ambiguous_url
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection_limits import describe_connection_limit
from recibo_platform.database.executor import Connection
from recibo_platform.database.payload_reader import LenientPayloadLoader, PayloadLoader, resolve_references
from recibo_platform.database.pool import ConnectionPool
from recibo_platform.database.query import Query, Session
from recibo_platform.database.read_only import check_writable
from recibo_platform.database.row_locks import RowLocked
from recibo_platform.encryption.keyring import Damaged, keyring
from recibo_platform.observability.logging import log

# A process that is paused or disconnected inside a transaction must not hold its locks for long.
DEFAULT_LOCK_TIMEOUT = "5s"
_TRANSACTION_TIMEOUTS = {"idle_in_transaction_session_timeout": "3s"}
# Statements are planned once. A plan made while the tables were empty must still use the indexes when they are full.
_SESSION_SETTINGS = _TRANSACTION_TIMEOUTS | {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "tcp_user_timeout": "10s",
    "default_transaction_isolation": "read committed",
}
_DEFAULT_CONNECTION_OPTIONS = {
    "application_name": "recibo",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
UNAVAILABLE_ERRORS = (psycopg.OperationalError, errors.IdleInTransactionSessionTimeout, errors.ReadOnlySqlTransaction)
# psycopg classifies these errors as operational, but a retry with the same data would fail again.
_PERMANENT_ERRORS = (errors.ProgramLimitExceeded, errors.StatementTooComplex)


class Database(Session, Protocol):
    """A session in which each `fetch` is its own transaction. `Unavailable` means that its outcome is unknown."""

    def transaction(self) -> contextlib.AbstractAsyncContextManager[Session]:
        """Return a context that commits on exit, or rolls back if it exits with an exception."""

    async def is_reachable(self) -> bool:
        """Return whether the database responds."""


class Transaction(Session):
    """A `Session` on one connection. It encrypts each `bytes` parameter, and returns whole payloads as plaintext."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def fetch[Row](self, query: Query[..., Row], values: Mapping[str, Any]) -> list[Row]:
        parameters = [
            keyring.encrypt(value) if type(value := values[name]) is bytes else value for name in query.parameter_names
        ]
        loader = LenientPayloadLoader if query.is_shared_read else None
        make_row: Any = getattr(query.row_type, "_make", tuple)
        reference_count = PayloadLoader.reference_count
        rows = await self._connection.run(query.text, parameters, loader, make_row)
        if PayloadLoader.reference_count == reference_count:
            return rows
        return list(map(make_row, await resolve_references(self._connection, rows, is_lenient=query.is_shared_read)))


class PostgresDatabase(Database):
    """A `Database` on a pool of PostgreSQL connections."""

    def __init__(self, pool: ConnectionPool, lock_timeout: str = DEFAULT_LOCK_TIMEOUT) -> None:
        self.pool = pool
        self._transaction_timeouts = _TRANSACTION_TIMEOUTS | {"lock_timeout": lock_timeout}

    async def fetch[Row](self, query: Query[..., Row], values: Mapping[str, Any]) -> list[Row]:
        async with self._acquire_connection() as connection:
            try:
                return await Transaction(connection).fetch(query, values)
            except Damaged:
                # Erasure or retention can delete a payload's blocks after the statement has read its reference.
                with contextlib.suppress(errors.ReadOnlySqlTransaction):
                    return await _fetch_in_read_only_snapshot(connection, query, values)
                raise

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Session]:
        # psycopg's transaction is not used, because its rollback also drops every prepared statement.
        async with self._acquire_connection() as connection:
            await connection.run(b"begin")
            try:
                if not connection.owns_session:
                    await _apply_settings(connection, self._transaction_timeouts, local=True)
                yield Transaction(connection)
            except BaseException:
                with contextlib.suppress(psycopg.Error):
                    await connection.run(b"rollback")
                raise
            await connection.run(b"commit")

    async def is_reachable(self) -> bool:
        try:
            return await asyncio.wait_for(asyncio.shield(self._ping()), 2)
        except TimeoutError:
            return False

    async def _ping(self) -> bool:
        try:
            await queries.health.ping_server(self)
        except Unavailable:
            return False
        return True

    @contextlib.asynccontextmanager
    async def _acquire_connection(self) -> AsyncIterator[Connection]:
        try:
            connection = await self.pool.getconn()
            try:
                yield connection
            except errors.ReadOnlySqlTransaction:
                if connection.read_only_since is None:
                    connection.read_only_since = time.monotonic()
                    await self.pool.drain()  # After a failover, new connections reach the new primary.
                await check_writable(Transaction(connection))
                raise
            finally:
                await self.pool.putconn(connection)
        except _PERMANENT_ERRORS:
            raise
        except errors.LockNotAvailable:
            raise RowLocked from None
        except UNAVAILABLE_ERRORS as error:
            raise Unavailable(f"PostgreSQL is not available: {describe_database_error(error)}") from None


async def _fetch_in_read_only_snapshot[Row](
    connection: Connection, query: Query[..., Row], values: Mapping[str, Any]
) -> list[Row]:
    """Read the rows of `query` and their blocks in one snapshot. Raise `ReadOnlySqlTransaction` if `query` writes."""
    await connection.run(b"begin isolation level repeatable read read only")
    try:
        return await Transaction(connection).fetch(query, values)
    finally:
        with contextlib.suppress(psycopg.Error):
            await connection.run(b"rollback")


def describe_database_error(error: Exception) -> str:
    """Return the first line of `error`, without psycopg's prefix for a failed connection."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rpartition("failed: ")[2]


def build_connection_options(settings: Settings) -> dict[str, Any]:
    """Return psycopg's options for RECIBO_POSTGRES_URL, or raise `SetupError` if the URL is invalid."""
    return parse_connection_url(settings.get_server_url("postgres"), "RECIBO_POSTGRES_URL")


def parse_connection_url(url: str, variable_name: str) -> dict[str, Any]:
    """Return psycopg's options for `url`. For an invalid URL, raise a `SetupError` that doesn't quote it."""
    if not is_ambiguous_url(url):
        with contextlib.suppress(psycopg.Error, ValueError):
            return _DEFAULT_CONNECTION_OPTIONS | conninfo_to_dict(url) | {"autocommit": True}
    raise SetupError(
        f"{variable_name} is not a URL such as postgresql://user:password@host/name. {PASSWORD_ESCAPE_ADVICE}"
    )


async def open_connection(settings: Settings) -> Connection:
    """Open a connection outside the pool. Retry for `settings.connect_timeout` seconds, then raise `SetupError`."""
    options = build_connection_options(settings)
    deadline = time.monotonic() + settings.connect_timeout
    while True:
        try:
            return await Connection.connect(prepare_threshold=None, **options)
        except psycopg.Error as error:
            if time.monotonic() >= deadline:
                address = f"{options.get('host', 'localhost')}:{options.get('port', 5432)}"
                raise SetupError(
                    f"Can't reach PostgreSQL at {address} (RECIBO_POSTGRES_URL): {_describe_connection_error(error)}"
                ) from None
        await asyncio.sleep(0.1)


def _describe_connection_error(error: psycopg.Error) -> str:
    description = describe_database_error(error)
    if limit := describe_connection_limit(error):
        return f"{description}. {limit}"
    if "CONNECT privilege" in str(error):
        return f"{description}. As an administrator, run `grant connect on database DATABASE to ROLE;`"
    return description


async def _apply_settings(connection: Connection, settings: Mapping[str, str], local: bool) -> None:
    expressions = ", ".join(f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
    await connection.execute(f"select {expressions}".encode())


async def detect_restore(session: Session) -> None:
    """Mark the unfinished executions, and log a warning, if the database is a restored copy."""
    (restore,) = await queries.restore.detect_restore(session, forced=False)
    if restore.is_restored:
        log.warning(
            "the database is a restored copy; unfinished effects may have been applied",
            executions=restore.execution_count,
        )


async def _configure_connection(lock_timeout: str, connection: Connection) -> None:
    # The loader is needed even without keys: another replica may have a key, and its ciphertext must not be taken for
    # plaintext.
    connection.adapters.register_loader("bytea", PayloadLoader)
    # A restore or a failover closes every connection, so each new connection checks for one.
    try:
        await detect_restore(Transaction(connection))
    except errors.ReadOnlySqlTransaction:
        connection.read_only_since = time.monotonic()
    cursor = await connection.execute("select pg_backend_pid()")
    if await cursor.fetchone() == (connection.info.backend_pid,):
        await _apply_settings(connection, _SESSION_SETTINGS | {"lock_timeout": lock_timeout}, local=False)
        connection.prepare_threshold = 0


@contextlib.asynccontextmanager
async def open_pool(
    settings: Settings, size: int = 8, lock_timeout: str = DEFAULT_LOCK_TIMEOUT
) -> AsyncIterator[PostgresDatabase]:
    """Open a pool of at most `size` connections, and run its watchdog until the context exits."""
    configure = functools.partial(_configure_connection, lock_timeout)
    pool = ConnectionPool(build_connection_options(settings) | {"prepare_threshold": None}, size, configure)
    await pool.open()
    watchdog_task = asyncio.create_task(pool.watchdog.run())
    try:
        yield PostgresDatabase(pool, lock_timeout)
    finally:
        watchdog_task.cancel()
        await pool.close(timeout=1)

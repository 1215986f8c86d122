"""A connection pool that recovers quickly from a server that has stopped or become unresponsive."""

import contextlib
import os
import select
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from recibo_platform.database import queries
from recibo_platform.database.connection_limits import describe_connection_limit
from recibo_platform.database.executor import Connection
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask

UNRESPONSIVE_TIMEOUT_SECONDS = 15
"""The maximum duration of one use of a connection. TCP detects no failure while a proxy acknowledges its packets."""
_READ_ONLY_LIFETIME_SECONDS = 2
_LIMIT_LOG_INTERVAL_SECONDS = 60
_LIFETIME_EXTENSION_SECONDS = 60


class ConnectionPool(AsyncConnectionPool[Any]):
    def __init__(self, options: dict[str, Any], size: int, configure: Callable[[Connection], Awaitable[None]]) -> None:
        super().__init__(
            connection_class=Connection,
            kwargs=options,
            min_size=min(2, size),
            max_size=size,
            configure=configure,
            timeout=3,
            # The pool doubles its delay after each failure. Restarting the reconnection keeps the delay short.
            reconnect_timeout=0.25,
            reconnect_failed=ConnectionPool.check,
            open=False,
        )
        self.watchdog = PeriodicTask("silence", self._close_unresponsive_connections, 1)
        self._seconds_in_use: dict[Connection, int] = {}
        self._limit_description: str | None = None
        """The connection limit that rejected the latest attempt to connect."""
        self._next_limit_log_at = 0.0

    async def getconn(self, timeout: float | None = None) -> Any:
        while (connection := await self._get_open_connection(timeout)).read_only_since is not None:
            is_reusable = False
            try:
                if is_reusable := await _is_reusable(connection):
                    break
            finally:
                if not is_reusable:
                    connection._expire_at = 0
                    await self.putconn(connection)
        return connection

    async def _get_open_connection(self, timeout: float | None) -> Any:
        # Take the most recently returned connection, whose server process is still in the CPU's caches.
        self._pool.rotate(1)
        try:
            while _is_closed_by_server(connection := await super().getconn(timeout)):
                await connection.close()  # Using it would give a request that was never sent an unknown outcome.
                await super().putconn(connection)
        except PoolTimeout as error:
            if self._limit_description:
                raise PoolTimeout(f"{error}. {self._limit_description}") from None
            raise
        self._seconds_in_use[connection] = 0
        return connection

    async def putconn(self, conn: Any) -> None:
        self._seconds_in_use.pop(conn, None)
        if conn.has_large_buffer:
            conn._expire_at = 0  # The pool replaces an expired connection, and logs no warning as for a closed one.
        if conn.broken and not self._limit_description:  # At the limit, a closed connection may not be replaced.
            await self.drain()  # After a restart of the server, the idle connections are broken too.
        await super().putconn(conn)

    async def _connect(self, timeout: float | None = None) -> Any:
        try:
            connection = await super()._connect(timeout)
        except psycopg.OperationalError as error:
            self._limit_description = describe_connection_limit(error)
            if self._limit_description:
                self._handle_connection_limit()
            raise
        self._limit_description = None
        return connection

    def _handle_connection_limit(self) -> None:
        """Log the limit, and postpone the routine replacement of the open connections."""
        now = time.monotonic()
        for connection in (*self._pool, *self._seconds_in_use):
            connection._expire_at = max(connection._expire_at, now + _LIFETIME_EXTENSION_SECONDS)
        if now >= self._next_limit_log_at:
            self._next_limit_log_at = now + _LIMIT_LOG_INTERVAL_SECONDS
            log.warning("PostgreSQL rejected a new connection", reason=self._limit_description)

    async def _close_unresponsive_connections(self) -> None:
        # Seconds are counted as watchdog iterations, which excludes the time that this process was paused or blocked.
        for connection in self._seconds_in_use:
            self._seconds_in_use[connection] += 1
            if self._seconds_in_use[connection] == UNRESPONSIVE_TIMEOUT_SECONDS:
                log.warning(
                    "closing a connection on which PostgreSQL does not respond", seconds=UNRESPONSIVE_TIMEOUT_SECONDS
                )
                with (
                    contextlib.suppress(psycopg.Error, OSError),
                    socket.socket(fileno=os.dup(connection.fileno())) as duplicate,
                ):
                    duplicate.shutdown(socket.SHUT_RDWR)


async def _is_reusable(connection: Connection) -> bool:
    """Return whether a connection that was read-only may serve another request.

    A session keeps the settings that its database and role had when it started, so only a new connection shows that
    they have changed. A session that has become writable is replaced too, because it has not checked for a restore.
    """
    if time.monotonic() - (connection.read_only_since or 0) > _READ_ONLY_LIFETIME_SECONDS:
        return False
    try:
        (row,) = await connection.run(queries.server_mode.get_server_mode.text)
    except psycopg.Error:
        return False
    return queries.server_mode.ServerModeRow(*row).is_read_only


def _is_closed_by_server(idle_connection: Connection) -> bool:
    """Return whether the socket is readable. A server writes to an idle connection only to terminate it."""
    poll = select.poll()
    poll.register(idle_connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))

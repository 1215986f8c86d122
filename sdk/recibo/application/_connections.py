"""One interface to psycopg's and SQLAlchemy's connections, synchronous and asynchronous.

The logic above this module is written once, as coroutines. On a synchronous connection they never suspend, so
`run_without_loop` runs them without an event loop. Neither library is imported unless the application uses it.
"""

import contextlib
import inspect
import re
from collections.abc import Mapping
from typing import Any, cast

lazy import sqlalchemy

from recibo._internal.callbacks import await_if_needed
from recibo_contracts.errors import UsageError

type _Row = tuple[Any, ...] | None

_PARAMETER_PATTERN = re.compile(r"%\((\w+)\)s")
_PSYCOPG_IDLE_STATUS = 0


async def enter_context(stack: contextlib.AsyncExitStack, context: Any) -> Any:
    """Enter a synchronous or asynchronous context manager, and return its value."""
    if isinstance(context, contextlib.AbstractAsyncContextManager):
        return await stack.enter_async_context(context)
    return stack.enter_context(context)


class ApplicationConnection:
    """A psycopg connection, or a SQLAlchemy connection or session."""

    def __init__(self, connection: Any, is_async: bool) -> None:
        if hasattr(connection, "session_factory"):  # A scoped session is a proxy for the current session.
            connection = connection()
        self._connection = connection
        self._is_psycopg = hasattr(connection, "pgconn") and hasattr(connection, "cursor")
        type_name = type(connection).__name__
        if not (self._is_psycopg or (hasattr(connection, "begin_nested") and hasattr(connection, "in_transaction"))):
            raise UsageError(f"Expected a psycopg connection, or a SQLAlchemy connection or session, not {type_name}.")
        if inspect.iscoroutinefunction(connection.execute) != is_async:
            advice = "Outbox, or a `def` handler" if is_async else "AsyncOutbox, or an `async def` handler"
            raise UsageError(f"{type_name} is {'synchronous' if is_async else 'asynchronous'}, so use {advice}.")

    async def begin(self, stack: contextlib.AsyncExitStack) -> None:
        """Begin a transaction that commits when `stack` unwinds, or rolls back if it unwinds with an exception."""
        connection = self._connection
        if connection.info.transaction_status if self._is_psycopg else connection.in_transaction():
            raise UsageError(
                "`connect` returned a connection that is already in a transaction. "
                "With SQLAlchemy, pass `engine.connect` or a session factory, not its `begin`."
            )
        await enter_context(stack, connection.transaction() if self._is_psycopg else connection.begin())

    async def fetch_row(self, statement: str, parameters: Mapping[str, Any]) -> _Row:
        """Execute `statement`, whose parameters are written as `%(name)s`, and return its first row.

        Raises:
            UsageError: The connection would commit the statement on its own.
        """
        connection = self._connection
        if not self._is_psycopg:
            if hasattr(connection, "run_sync"):
                return cast(_Row, await connection.run_sync(_fetch_sqlalchemy_row, statement, parameters))
            return _fetch_sqlalchemy_row(connection, statement, parameters)
        _check_transactional(connection.autocommit and connection.info.transaction_status == _PSYCOPG_IDLE_STATUS)
        async with contextlib.AsyncExitStack() as stack:
            # The application's own row factory may return dictionaries or objects.
            cursor = await enter_context(stack, connection.cursor(row_factory=lambda _cursor: tuple))
            await await_if_needed(cursor.execute(statement, parameters))
            return cast(_Row, await await_if_needed(cursor.fetchone()))


def _fetch_sqlalchemy_row(connection: Any, statement: str, parameters: Mapping[str, Any]) -> _Row:
    if not isinstance(connection, sqlalchemy.Connection):
        connection = connection.connection()
    _check_transactional(getattr(connection.connection.dbapi_connection, "autocommit", False))
    row = connection.execute(sqlalchemy.text(_PARAMETER_PATTERN.sub(r":\1", statement)), parameters).first()
    return None if row is None else tuple(row)


def _check_transactional(is_autocommit: bool) -> None:
    if is_autocommit:
        raise UsageError(
            "The connection is in autocommit mode, so a rollback could not undo this write. Use it in a transaction."
        )

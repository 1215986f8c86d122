"""Finds or creates the pgvector extension, which only a Store with a semantic index needs."""

import contextlib

from psycopg import errors

from recibo_contracts.errors import SetupError
from recibo_platform.database.executor import Connection

_EXTENSION_SQL = """
select (select nspname from pg_extension e join pg_namespace n on n.oid = e.extnamespace where extname = 'vector'),
    exists (select from pg_available_extensions where name = 'vector')
"""
_REQUIREMENT = "The Store has a semantic index (`store.index` in langgraph.json, or an indexed InMemoryStore)"


async def ensure_pgvector(connection: Connection) -> str:
    """Return the schema of pgvector's types, and create the extension first if necessary.

    Raises:
        SetupError: The server doesn't have the extension, or the role may not create it.
    """
    ((schema, is_available),) = await (await connection.execute(_EXTENSION_SQL)).fetchall()
    if schema:
        return str(schema)
    if not is_available:
        raise SetupError(
            f"{_REQUIREMENT}, but the PostgreSQL server doesn't have the extension pgvector. "
            "Install pgvector on the server, or remove the index."
        )
    try:
        with contextlib.suppress(errors.UniqueViolation, errors.DuplicateObject):  # Another replica has created it.
            await connection.execute("create extension if not exists vector")
    except errors.InsufficientPrivilege, errors.InvalidSchemaName:
        raise SetupError(
            f"{_REQUIREMENT}, but the role {connection.info.user} may not create the extension pgvector. "
            f"As an administrator, run `create extension vector;` in the database {connection.info.dbname}."
        ) from None
    return await ensure_pgvector(connection)

"""Prepares the schemas of a migration with the least privileges, and names the grants that a role lacks."""

from typing import NamedTuple

from psycopg.rows import class_row

from recibo_contracts.errors import SetupError
from recibo_platform.database.executor import Connection

_LANGGRAPH_TABLES = """('checkpoints', 'checkpoint_blobs', 'checkpoint_writes', 'checkpoint_migrations', 'store',
    'store_migrations')"""
# Migration 0001 creates LangGraph's tables in the first schema of the search path other than `recibo`.
_DEFAULT_SCHEMA_SQL = f"""
select quote_ident(current_user) as role, quote_ident(current_database()) as database, quote_ident(n.nspname) as name,
    coalesce(has_schema_privilege(n.oid, 'create'), false) as can_create,
    current_schema() is not distinct from 'recibo' as is_after_recibo,
    exists (select from pg_class c where c.relnamespace = n.oid and c.relname in {_LANGGRAPH_TABLES}
        and has_table_privilege(c.oid, 'select')) as has_readable_tables
from (select) one_row left join pg_namespace n on n.nspname = (array_remove(current_schemas(false), 'recibo'))[1]
"""
_MISSING_GRANTS_SQL = f"""
select case when n.oid is null then format('create schema %I authorization %I;', s.name, current_user)
    else format('grant usage, create on schema %I to %I;', s.name, current_user) end
from unnest(array['recibo', 'recibo_langgraph']) s(name) left join pg_namespace n on n.nspname = s.name
where case when n.oid is null then not has_database_privilege(current_database(), 'create')
    else not (has_schema_privilege(n.oid, 'usage') and has_schema_privilege(n.oid, 'create')) end
union all
-- Migration 0001 indexes `store`, which only its owner may do.
select case when c.relname = 'store' then format('alter table %I.store owner to %I;', n.nspname, current_user)
    else format('grant select, insert, update, delete on %I.%I to %I;', n.nspname, c.relname, current_user) end
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relname in {_LANGGRAPH_TABLES} and n.nspname <> 'recibo' and pg_table_is_visible(c.oid)
    and case when c.relname = 'store' then not pg_has_role(c.relowner, 'usage')
        else exists (
            select from unnest(array['select', 'insert', 'update', 'delete']) privilege
            where not has_table_privilege(c.oid, privilege)) end
"""
_OTHER_OWNER_SQL = """
select relowner::regrole::text from pg_class c join pg_namespace n on n.oid = c.relnamespace
where n.nspname = 'recibo' and c.relkind = 'r' and not pg_has_role(relowner, 'usage') limit 1
"""


class _DefaultSchema(NamedTuple):
    role: str
    database: str
    name: str | None
    can_create: bool
    is_after_recibo: bool
    has_readable_tables: bool


async def create_recibo_schema(connection: Connection) -> None:
    """Create the schema `recibo` if it is missing. `if not exists` would need CREATE on the database either way."""
    cursor = await connection.execute("select from pg_namespace where nspname = 'recibo'")
    if not cursor.rowcount:
        await connection.execute("create schema recibo")


async def select_langgraph_schema(connection: Connection) -> None:
    """Make migration 0001 create LangGraph's tables in `recibo`, if the role can't create them in the default schema.

    Raises:
        SetupError: The role's sessions would not find the tables in `recibo`, or they would shadow tables that it uses.
    """
    async with connection.cursor(row_factory=class_row(_DefaultSchema)) as cursor:
        (schema,) = await (await cursor.execute(_DEFAULT_SCHEMA_SQL.encode())).fetchall()
    if schema.can_create:
        return
    if schema.is_after_recibo and not schema.has_readable_tables:
        await connection.execute("set local search_path = recibo")
        return
    options = [f"`grant usage, create on schema {schema.name or 'public'} to {schema.role};`"]
    if not schema.has_readable_tables:
        options.insert(0, f"`alter role {schema.role} in database {schema.database} set search_path = recibo;`")
    raise SetupError(
        f"Can't migrate the database: the role {schema.role} has no schema for LangGraph's tables. "
        f"As an administrator, run {' or '.join(options)}"
    )


async def describe_missing_privileges(connection: Connection) -> str:
    """Return the step that lets the role of `connection` migrate the database."""
    if owner := await (await connection.execute(_OTHER_OWNER_SQL)).fetchone():
        return f"Connect as the role {owner[0]}, which owns Recibo's tables, or as a member of that role."
    if statements := [statement async for (statement,) in await connection.execute(_MISSING_GRANTS_SQL.encode())]:
        return f"As an administrator, run `{' '.join(statements)}`"
    return "The role must own the schemas recibo and recibo_langgraph, and every object in them."

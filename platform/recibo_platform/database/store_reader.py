"""Reads and searches the items of LangGraph's Store, for graphs and for the API."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, SearchItem, SearchOp
from langgraph.store.postgres.aio import AsyncPostgresStore
from psycopg import sql
from psycopg.rows import class_row

from recibo_contracts.errors import LimitExceeded
from recibo_contracts.tenants import TENANT_PREFIX, qualify_namespace
from recibo_platform.config.settings import Settings
from recibo_platform.database import langgraph_store
from recibo_platform.database.connection import Database, build_connection_options
from recibo_platform.database.executor import Connection
from recibo_platform.database.item_embeddings import QueryEmbedding, is_encryption_enabled, score_encrypted_items
from recibo_platform.database.langgraph_store_filters import (
    FilterCondition,
    compile_conditions,
    matches_conditions,
    parse_filter,
)
from recibo_platform.database.pgvector import ensure_pgvector
from recibo_platform.database.pool import ConnectionPool
from recibo_platform.database.queries.store_items import SearchResultRow
from recibo_platform.runtime.periodic_task import spawn_task

MAX_FILTERED_ITEMS = 10_000
_READ_POOL_SIZE = 4
_SEARCH_QUERY = sql.SQL("""
    select prefix, key, value, created_at, updated_at, ttl_minutes, {score}::float8 as score from store s
    where {in_namespace} and {matches}
    order by score desc nulls last, updated_at desc limit {limit} offset {offset}
""")
_CURRENT_EMBEDDINGS = sql.SQL("""
    from recibo.item_embeddings e
    where e.prefix = s.prefix and e.key = s.key and e.index_id = {index_id} and e.item_updated_at = s.updated_at
""")
# The cosine distance of a zero vector is NaN. Its score is 0, as in LangGraph's `InMemoryStore`.
_SCORE = sql.SQL("""
    (select max(coalesce(nullif(
        1 - {schema}.cosine_distance(e.embedding::{schema}.vector, {vector}::{schema}.vector), 'NaN'), 0))
    {current_embeddings} and e.embedding is not null)
""")
_UNEMBEDDED_ITEMS_QUERY = sql.SQL("""
    select prefix, key from store s where {in_namespace} and not exists (select {current_embeddings}) order by 1, 2
""")
_NAMESPACES_QUERY = sql.SQL("""
    select distinct array_to_string(labels[:{max_depth}], '.') as namespace
    from (select (string_to_array(prefix, '.'))[{first_label}:] as labels from store where {in_namespace}) s
    where {matches} order by 1 limit {limit} offset {offset}
""")


class StoreReader:
    """Reads the Store through a separate connection pool, which opens at the first read.

    Under the planner settings of the ledger's connections, a search would scan the whole table.
    """

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._pool = ConnectionPool(
            build_connection_options(settings) | {"prepare_threshold": None}, _READ_POOL_SIZE, _keep_default_settings
        )
        self._langgraph_store = AsyncPostgresStore(self._pool, ttl={"omit_expired": True})
        self._watchdog_task: asyncio.Task[Any] | None = None
        self._pgvector_schema: str | None = None

    async def close(self) -> None:
        if self._watchdog_task:
            self._watchdog_task.cancel()
            await self._pool.close(timeout=1)

    async def ensure_pgvector(self) -> str:
        """Return the schema of pgvector's types. Raise `SetupError` if the extension is missing."""
        if self._pgvector_schema is None:
            async with self._acquire_connection() as connection:
                self._pgvector_schema = await ensure_pgvector(connection)
        return self._pgvector_schema

    async def read(
        self, op: GetOp | SearchOp | ListNamespacesOp, tenant: str | None = None, query: QueryEmbedding | None = None
    ) -> Any:
        """Return the result of `op` in the namespaces of `tenant`. A search is ranked by `query`, or by recency."""
        await self._open_pool()
        match op:
            case GetOp():
                return await self._get_item(op, tenant)
            case SearchOp():
                return await self._search_items(op, tenant, query)
            case ListNamespacesOp():
                return await self._list_namespaces(op, tenant)

    async def list_unembedded_items(self, stored_prefix: tuple[str, ...], index_id: str) -> list[tuple[str, str]]:
        """Return the prefix and key of each item whose current value has no embedding in the index `index_id`."""
        statement = _UNEMBEDDED_ITEMS_QUERY.format(
            in_namespace=_compile_namespace(stored_prefix),
            current_embeddings=_CURRENT_EMBEDDINGS.format(index_id=index_id),
        )
        async with self._acquire_connection() as connection:
            return await (await connection.execute(statement)).fetchall()

    async def _open_pool(self) -> None:
        self._watchdog_task = self._watchdog_task or spawn_task(self._pool.watchdog.run())
        await self._pool.open()

    @contextlib.asynccontextmanager
    async def _acquire_connection(self) -> AsyncIterator[Connection]:
        await self._open_pool()
        async with self._pool.connection() as connection:
            yield connection

    async def _get_item(self, op: GetOp, tenant: str | None) -> Item | None:
        (item,) = await self._langgraph_store.abatch([op._replace(namespace=qualify_namespace(tenant, op.namespace))])
        if not isinstance(item, Item):
            return None
        item.namespace, item.value = tuple(op.namespace), langgraph_store.decrypt_item(item.value)
        return item

    async def _list_namespaces(self, op: ListNamespacesOp, tenant: str | None) -> list[tuple[str, ...]]:
        conditions = op.match_conditions or ()
        prefix = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        literal_prefix = tuple(itertools.takewhile(lambda label: label != "*", prefix))
        statement = _NAMESPACES_QUERY.format(
            max_depth=sql.SQL("") if op.max_depth is None else op.max_depth,
            first_label=len(qualify_namespace(tenant, ())) + 1,
            in_namespace=_compile_namespace(qualify_namespace(tenant, literal_prefix)),
            matches=sql.SQL(" and ").join([True, *itertools.chain.from_iterable(map(_compile_match, conditions))]),
            limit=op.limit,
            offset=op.offset,
        )
        async with self._acquire_connection() as connection:
            rows = await (await connection.execute(statement)).fetchall()
        return [tuple(namespace.split(".")) if namespace else () for (namespace,) in rows]

    async def _search_items(self, op: SearchOp, tenant: str | None, query: QueryEmbedding | None) -> list[SearchItem]:
        """LangGraph's own query would compare numbers as text, and would read the namespaces of every tenant."""
        op = op._replace(namespace_prefix=qualify_namespace(tenant, op.namespace_prefix))
        conditions = parse_filter(op.filter or {})
        search = self._search_in_process if is_encryption_enabled() and (conditions or query) else self._search_in_sql
        rows = await search(op, conditions, query)
        if op.refresh_ttl and (expiring_rows := [row for row in rows if row.ttl_minutes is not None]):
            await self._langgraph_store.abatch([GetOp(tuple(row.prefix.split(".")), row.key) for row in expiring_rows])
        first_label = len(qualify_namespace(tenant, ()))
        return [
            SearchItem(
                tuple(row.prefix.split(".")[first_label:]),
                row.key,
                row.value,
                row.created_at,
                row.updated_at,
                row.score,
            )
            for row in rows
        ]

    async def _search_in_sql(
        self, op: SearchOp, conditions: list[FilterCondition], query: QueryEmbedding | None
    ) -> list[SearchResultRow]:
        statement = _SEARCH_QUERY.format(
            score=await self._compile_score(query) if query else sql.NULL,
            in_namespace=_compile_namespace(op.namespace_prefix),
            matches=compile_conditions(conditions) if conditions else True,
            limit=op.limit,
            offset=op.offset,
        )
        async with (
            self._acquire_connection() as connection,
            connection.cursor(row_factory=class_row(SearchResultRow)) as cursor,
        ):
            rows = await (await cursor.execute(statement)).fetchall()
        return [row._replace(value=langgraph_store.decrypt_item(row.value)) for row in rows]

    async def _compile_score(self, query: QueryEmbedding) -> sql.Composable:
        return _SCORE.format(
            schema=sql.Identifier(await self.ensure_pgvector()),
            vector=str(list(query.vector)),
            current_embeddings=_CURRENT_EMBEDDINGS.format(index_id=query.index_id),
        )

    async def _search_in_process(
        self, op: SearchOp, conditions: list[FilterCondition], query: QueryEmbedding | None
    ) -> list[SearchResultRow]:
        """Filter and rank the items in this process, because PostgreSQL cannot read encrypted values."""
        rows = await self._search_in_sql(SearchOp(op.namespace_prefix, limit=MAX_FILTERED_ITEMS + 1), [], None)
        check_encrypted_item_count(len(rows))
        rows = [row for row in rows if matches_conditions(row.value, conditions)]
        if query:
            scores = await score_encrypted_items(self._database, rows, query)
            rows = [row._replace(score=score) for row, score in zip(rows, scores, strict=True)]
            rows.sort(key=lambda row: (row.score is None, -(row.score or 0)))
        return rows[op.offset : op.offset + op.limit]


def check_encrypted_item_count(item_count: int) -> None:
    """Raise `LimitExceeded` if encryption is on, and a search would have to decrypt too many items."""
    if is_encryption_enabled() and item_count > MAX_FILTERED_ITEMS:
        raise LimitExceeded(
            f"With encryption, a search with a filter or a query takes a namespace of up to {MAX_FILTERED_ITEMS:,} "
            "items. Search a narrower namespace."
        )


def _compile_namespace(stored_prefix: tuple[str, ...]) -> sql.Composable:
    """Return the predicate for the unexpired items under `stored_prefix`. An empty one excludes the tenants' items."""
    prefix = ".".join(stored_prefix)
    in_namespace = (
        sql.SQL("(prefix = {} or starts_with(prefix, {}))").format(prefix, f"{prefix}.")
        if prefix
        else sql.SQL("not starts_with(prefix, {})").format(TENANT_PREFIX)
    )
    return sql.SQL("{} and (expires_at is null or expires_at > now())").format(in_namespace)


def _compile_match(condition: MatchCondition) -> Iterator[sql.Composable]:
    """Yield the predicates on the array `labels`. The label `*` matches any label."""
    length = len(condition.path)
    yield sql.SQL("cardinality(labels) >= {}").format(length)
    start = sql.SQL("0") if condition.match_type == "prefix" else sql.SQL("cardinality(labels) - {}").format(length)
    for position, label in enumerate(condition.path, 1):
        if label != "*":
            yield sql.SQL("labels[{} + {}] = {}").format(start, position, label)


async def _keep_default_settings(_connection: Any) -> None:
    return None

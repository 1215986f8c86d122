"""The graphs' Store. It uses LangGraph's table and reads, with writes that are fenced, encrypted and traceable."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, Result, SearchItem, SearchOp, validate_op_namespace
from langgraph.store.postgres.aio import AsyncPostgresStore
from psycopg import sql
from psycopg.rows import class_row

from recibo_contracts.errors import LimitExceeded, Unavailable, UsageError
from recibo_contracts.tenants import get_tenant, qualify_namespace
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_orchestrator.state.task_attempt import is_stale_attempt
from recibo_platform.config.settings import Settings
from recibo_platform.database import langgraph_store
from recibo_platform.database.connection import UNAVAILABLE_ERRORS, Database, build_connection_options
from recibo_platform.database.langgraph_store_filters import (
    FilterCondition,
    compile_conditions,
    matches_conditions,
    parse_filter,
)
from recibo_platform.database.pool import ConnectionPool
from recibo_platform.database.queries.store_items import SearchResultRow
from recibo_platform.database.tenant_store import read_in_tenant
from recibo_platform.encryption.keyring import keyring
from recibo_platform.runtime.periodic_task import PeriodicTask, spawn_task

type StoreFactory = Callable[[ExecutionControl], BaseStore]

MAX_FILTERED_ITEMS = 10_000
_READ_POOL_SIZE = 4
_CLEANUP_INTERVAL_SECONDS = 60
_SEARCH_QUERY = sql.SQL("""
    select prefix, key, value, created_at, updated_at from store
    where {in_namespace} and {matches} and (expires_at is null or expires_at > now())
    order by updated_at desc limit {limit} offset {offset}
""")


class StoreReader:
    """Reads the Store through a separate connection pool, which opens at the first read.

    Under the planner settings of the ledger's connections, a search would scan the whole table.
    """

    def __init__(self, settings: Settings) -> None:
        self._pool = ConnectionPool(
            build_connection_options(settings) | {"prepare_threshold": None}, _READ_POOL_SIZE, _keep_default_settings
        )
        self._langgraph_store = AsyncPostgresStore(self._pool, ttl={"omit_expired": True})
        self._watchdog_task: asyncio.Task[Any] | None = None

    async def close(self) -> None:
        if self._watchdog_task:
            self._watchdog_task.cancel()
            await self._pool.close(timeout=1)

    async def read(self, op: Op) -> Any:
        self._watchdog_task = self._watchdog_task or spawn_task(self._pool.watchdog.run())
        await self._pool.open()
        if isinstance(op, SearchOp) and op.filter:
            return await self._search_with_filter(op, parse_filter(op.filter))
        (result,) = await self._langgraph_store.abatch([op])
        for item in result if isinstance(result, list) else [result]:
            if isinstance(item, Item):
                item.value = langgraph_store.decrypt_item(item.value)
        return result

    async def _search_with_filter(self, op: SearchOp, conditions: list[FilterCondition]) -> list[SearchItem]:
        """Return the items that match `conditions`. LangGraph's own query would compare numbers as text."""
        page = await (self._search_encrypted if keyring.key_prefixes else self._search_plaintext)(op, conditions)
        if op.refresh_ttl and page:
            await self._langgraph_store.abatch([GetOp(item.namespace, item.key, refresh_ttl=True) for item in page])
        return page

    async def _search_plaintext(self, op: SearchOp, conditions: list[FilterCondition]) -> list[SearchItem]:
        prefix = ".".join(op.namespace_prefix)
        in_namespace = sql.SQL("(prefix = {} or starts_with(prefix, {}))").format(prefix, prefix and f"{prefix}.")
        query = _SEARCH_QUERY.format(
            in_namespace=in_namespace, matches=compile_conditions(conditions), limit=op.limit, offset=op.offset
        )
        async with (
            self._pool.connection() as connection,
            connection.cursor(row_factory=class_row(SearchResultRow)) as cursor,
        ):
            rows = await (await cursor.execute(query)).fetchall()
        return [
            SearchItem(
                tuple(row.prefix.split(".")),
                row.key,
                langgraph_store.decrypt_item(row.value),
                row.created_at,
                row.updated_at,
            )
            for row in rows
        ]

    async def _search_encrypted(self, op: SearchOp, conditions: list[FilterCondition]) -> list[SearchItem]:
        """Filter the items in this process, because PostgreSQL cannot read encrypted values."""
        items = await self.read(SearchOp(op.namespace_prefix, limit=MAX_FILTERED_ITEMS + 1, refresh_ttl=False))
        if len(items) > MAX_FILTERED_ITEMS:
            raise LimitExceeded(
                f"With encryption, a search with a filter takes a namespace of up to {MAX_FILTERED_ITEMS:,} items. "
                "Search a narrower namespace."
            )
        return [item for item in items if matches_conditions(item.value, conditions)][op.offset : op.offset + op.limit]


async def _keep_default_settings(_connection: Any) -> None:
    return None


class ExecutionStore(BaseStore):
    """The Store of one execution, whose fencing token guards each write."""

    supports_ttl = True

    def __init__(self, execution: ExecutionControl, database: Database, reader: StoreReader) -> None:
        self._execution = execution
        self._database = database
        self._reader = reader

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with contextlib.suppress(RuntimeError):
            if asyncio.get_running_loop() is self._execution.loop:
                raise UsageError("In an async node, use the Store's async methods, as in `await store.aget(...)`.")
        try:
            return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._execution.loop).result()
        except concurrent.futures.CancelledError:  # `except Exception` catches this type, and could loop forever.
            raise asyncio.CancelledError from None

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Run `ops`. As in LangGraph's stores, the reads of a batch don't see its writes."""
        execution, ops = self._execution, list(ops)
        if execution.is_closed or is_stale_attempt():
            await execution.halt()
        for op in ops:
            validate_op_namespace(op)
        tenant = get_tenant(execution.conversation_id)
        writes = [op._replace(namespace=qualify_namespace(tenant, op.namespace)) for op in ops if isinstance(op, PutOp)]
        try:
            results = [
                None if isinstance(op, PutOp) else await read_in_tenant(self._reader.read, tenant, op) for op in ops
            ]
            if all([await self._write_item(op) for op in writes]):
                return results
        except (Unavailable, *UNAVAILABLE_ERRORS):
            pass  # An outage must not reach the graph as an error that a node could catch or that would fail it.
        execution.abandon()
        return await execution.halt()

    async def _write_item(self, op: PutOp) -> bool:
        await self._execution.wait_for_result_commit()
        fence, value = (self._execution.id, self._execution.token), None if op.value is None else dict(op.value)
        return await langgraph_store.write_item(self._database, fence, ".".join(op.namespace), op.key, value, op.ttl)


@contextlib.asynccontextmanager
async def open_store_factory(settings: Settings, database: Database) -> AsyncIterator[StoreFactory]:
    reader = StoreReader(settings)
    cleanup_task = spawn_task(
        PeriodicTask("items", lambda: langgraph_store.delete_expired_items(database), _CLEANUP_INTERVAL_SECONDS).run()
    )
    try:
        yield lambda execution: ExecutionStore(execution, database, reader)
    finally:
        cleanup_task.cancel()
        await reader.close()

"""A cursor for LangGraph's own queries, which expands compressed checkpoints and resolves payload references."""

from collections.abc import AsyncIterator
from typing import Any, Self

from recibo_platform.database.payload_reader import StoredBlocks, resolve_references

_EXPANDED_CHECKPOINTS_SQL = "with checkpoints as not materialized (select * from recibo.expanded_checkpoints) "
"""Shadows the table `checkpoints` in the `select` statement that follows it."""


class ResolvingCursor:
    """Wraps a psycopg cursor whose rows are dictionaries."""

    def __init__(self, cursor: Any, stored_blocks: StoredBlocks) -> None:
        self._cursor = cursor
        self._stored_blocks = stored_blocks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    async def execute(self, query: str, *arguments: Any, **options: Any) -> Self:
        if query.lstrip().lower().startswith("select"):
            query = _EXPANDED_CHECKPOINTS_SQL + query
        await self._cursor.execute(query, *arguments, **options)
        return self

    async def __aiter__(self) -> AsyncIterator[dict[str, Any]]:
        for row in await self.fetchall():
            yield row

    async def fetchone(self) -> dict[str, Any] | None:
        row = await self._cursor.fetchone()
        return None if row is None else (await self._resolve_rows([row]))[0]

    async def fetchall(self) -> list[dict[str, Any]]:
        return await self._resolve_rows(await self._cursor.fetchall())

    async def _resolve_rows(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        resolved_rows = await resolve_references(
            self._cursor.connection, (row.values() for row in rows), stored_blocks=self._stored_blocks
        )
        return [dict(zip(row, values, strict=True)) for row, values in zip(rows, resolved_rows, strict=True)]

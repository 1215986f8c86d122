"""The relay's statements on `recibo_outbox`.

Each statement is its own transaction, so a stalled relay holds no lock in the application's database. `due_at` is when
a pending row may next be claimed, which makes it both a lease and a retry delay. For another row, it is when the row
was delivered or rejected.
"""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import psycopg
from psycopg.rows import AsyncRowFactory, args_row, tuple_row
from pydantic_core import to_json

from recibo_contracts.errors import Unavailable
from recibo_platform.database.connection import describe_database_error

MAX_INLINE_BODY_BYTES = 64 * 1024
PRUNE_BATCH_SIZE = 5000

# There is no cursor, because a transaction can commit a lower id after a higher one. A signal waits for its start even
# if the start has the higher id. The subqueries are scalar so that they stay index probes whatever the statistics say.
_CLAIM_ROWS = """
update recibo_outbox set due_at = clock_timestamp() + make_interval(secs => %(lease_seconds)s)
where id = any(array(
    select id from recibo_outbox candidate
    where state = 'pending' and due_at <= now() and id <> all(%(excluded_ids)s::bigint[])
        and id = (select id from recibo_outbox where ordering_key >= candidate.ordering_key
            order by ordering_key, id limit 1)
        and (signal is null or not coalesce((
            select bool_or(state = 'pending' and flow = candidate.flow and tenant is not distinct from candidate.tenant)
            from recibo_outbox where signal is null and start_key = candidate.start_key), false))
    order by due_at limit %(limit)s for update skip locked))
returning id, left(tenant, 256), left(flow, 256), left(start_key, 256), left(execution_id, 256), left(signal, 256),
    left(signal_key, 256), left(traceparent, 256), failure_count, coalesce(octet_length(body), 0),
    case when octet_length(body) <= %(max_body_bytes)s then body end"""
# A row that another transaction has locked is skipped, and is delivered again after its lease.
_SAVE_OUTCOMES = """
update recibo_outbox stored set state = outcome.state, error = outcome.error,
    execution_id = coalesce(outcome.execution_id, stored.execution_id),
    body = case when outcome.state <> 'delivered' then stored.body end,
    failure_count = least(stored.failure_count, 1000000) + (outcome.state <> 'delivered')::int,
    due_at = clock_timestamp() + make_interval(secs => outcome.retry_seconds)
from jsonb_to_recordset(%(outcomes)s::jsonb)
    as outcome(id bigint, state text, error text, execution_id text, retry_seconds float8)
where stored.id = outcome.id and (stored.state = 'pending' or outcome.state = 'delivered')
    and stored.id = any(array(select id from recibo_outbox where id = any(%(ids)s::bigint[]) for update skip locked))"""
_PRUNE_ROWS = """
delete from recibo_outbox where id = any(array(
    select id from recibo_outbox
    where state = 'delivered' and due_at < now() - make_interval(secs => %(retention_seconds)s)
    order by due_at limit %(limit)s for update skip locked))
returning id"""
_COUNT_ROWS = """
select count(*) filter (where state = 'pending'), count(*) filter (where state = 'rejected'),
    coalesce(date_part('epoch', now() - min(created_at) filter (where state = 'pending')), 0)
from recibo_outbox where state in ('pending', 'rejected')"""


class ClaimedRow(NamedTuple):
    id: int
    tenant: str | None
    flow: str | None
    start_key: str | None
    execution_id: str | None
    signal: str | None
    signal_key: str | None
    traceparent: str | None
    failure_count: int
    body_bytes: int
    body: str | None
    """None if the body exceeds `MAX_INLINE_BODY_BYTES`."""


class Outcome(NamedTuple):
    id: int
    state: Literal["pending", "delivered", "rejected"]
    execution_id: str | None = None
    error: str | None = None
    retry_seconds: float = 0


class RowCounts(NamedTuple):
    pending_count: int
    rejected_count: int
    oldest_pending_seconds: float


class OutboxTable:
    """Uses one connection, and replaces it after an error. Every method raises `Unavailable` for a database error."""

    def __init__(self, name: str, connection_options: Mapping[str, Any]) -> None:
        self._name = name
        self._connection_options = connection_options
        self._connection: psycopg.AsyncConnection | None = None
        self._lock = asyncio.Lock()

    async def claim_rows(self, limit: int, lease_seconds: float, excluded_ids: list[int]) -> list[ClaimedRow]:
        """Lease the due rows that no pending row must precede."""
        parameters = {"limit": limit, "lease_seconds": lease_seconds, "excluded_ids": excluded_ids}
        return await self._fetch(
            _CLAIM_ROWS, parameters | {"max_body_bytes": MAX_INLINE_BODY_BYTES}, args_row(ClaimedRow)
        )

    async def fetch_body(self, id: int) -> str:
        rows = await self._fetch("select body from recibo_outbox where id = %(id)s", {"id": id}, tuple_row)
        if not rows or rows[0][0] is None:
            raise Unavailable(f"Row {id} of the outbox '{self._name}' was delivered or deleted after its claim.")
        return str(rows[0][0])

    async def save_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        encoded = to_json([outcome._asdict() for outcome in outcomes]).decode()
        await self._fetch(_SAVE_OUTCOMES, {"outcomes": encoded, "ids": [outcome.id for outcome in outcomes]}, tuple_row)

    async def prune_rows(self, retention_seconds: float) -> int:
        """Delete one batch of expired delivered rows, and return its size."""
        parameters = {"retention_seconds": retention_seconds, "limit": PRUNE_BATCH_SIZE}
        return len(await self._fetch(_PRUNE_ROWS, parameters, tuple_row))

    async def count_rows(self) -> RowCounts:
        return (await self._fetch(_COUNT_ROWS, {}, args_row(RowCounts)))[0]

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def _fetch[Row](
        self, statement: str, parameters: Mapping[str, Any], row_factory: AsyncRowFactory[Row]
    ) -> list[Row]:
        async with self._lock:
            try:
                # A transaction pooler may not support prepared statements.
                self._connection = self._connection or await psycopg.AsyncConnection.connect(
                    prepare_threshold=None, **self._connection_options
                )
                async with self._connection.cursor(row_factory=row_factory) as cursor:
                    await cursor.execute(statement.encode(), parameters)
                    return await cursor.fetchall() if cursor.description else []
            except psycopg.Error as error:
                with contextlib.suppress(psycopg.Error):
                    await self.close()
                message = f"The outbox '{self._name}' is not available: {describe_database_error(error)}"
                if isinstance(error, psycopg.errors.UndefinedTable):
                    message += ". Execute recibo.APPLICATION_TABLES_SQL in the application's database."
                raise Unavailable(message) from None

import os
import uuid
from typing import Any

import nats
import uvloop
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.runtime import get_runtime
from psycopg_pool import AsyncConnectionPool

from benchmarks.graph import build_graph
from benchmarks.http_frontend import serve_flow
from benchmarks.standard import Order, Receipt

CREATE_LEDGER_TABLE = (
    "create table if not exists ledger (id text primary key, state text not null, input bytea, output bytea)"
)


async def main() -> None:
    nats_client = await nats.connect(os.environ["NATS_URL"])
    options = {"autocommit": True, "prepare_threshold": 0}
    pool: Any = AsyncConnectionPool(os.environ["POSTGRES_URL"], min_size=16, kwargs=options, open=False)
    await pool.open()
    saver = AsyncPostgresSaver(pool, serde=JsonPlusSerializer(allowed_msgpack_modules=[Order, Receipt]))
    await saver.setup()

    async def execute(query: str, *values: Any) -> None:
        async with pool.connection() as connection:
            await connection.execute(query, values)

    async def call_worker(name: str, order: Order) -> bytes:
        task = get_runtime().execution_info
        assert task is not None
        input = order.model_dump_json().encode()
        await execute("insert into ledger values (%s, 'pending', %s) on conflict do nothing", task.task_id, input)
        reply = await nats_client.request(f"recipe.{name}", input, timeout=60, headers={"key": task.task_id})
        await execute("update ledger set state = 'completed', output = %s where id = %s", reply.data, task.task_id)
        return reply.data

    async def review(order: Order) -> Order:
        return Order.model_validate_json(await call_worker("review", order))

    async def charge(order: Order) -> Receipt:
        return Receipt.model_validate_json(await call_worker("charge", order))

    graph = build_graph(review, charge).compile(saver)

    async def run_flow(order: Order) -> Receipt:
        config: Any = {"configurable": {"thread_id": uuid.uuid4().hex}}
        receipt: Receipt = (await graph.ainvoke({"order": order}, config, durability="sync"))["receipt"]
        return receipt

    await execute(CREATE_LEDGER_TABLE)
    await serve_flow(run_flow)


if __name__ == "__main__":
    uvloop.run(main())

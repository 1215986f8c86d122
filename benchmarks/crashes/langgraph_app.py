"""Plain LangGraph with the PostgreSQL checkpointer. The application resumes every thread when it starts."""

import asyncio
import os

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from benchmarks.crashes.graph import State, builder
from benchmarks.crashes.steps import take_new_orders


async def main() -> None:
    async with AsyncPostgresSaver.from_conn_string(os.environ["POSTGRES_URL"]) as saver:
        await saver.setup()
        graph = builder.compile(saver)
        inputs: dict[str, State | None] = {
            checkpoint.config["configurable"]["thread_id"]: None async for checkpoint in saver.alist(None)
        }
        inputs |= {order: State(order=order) for order in await take_new_orders()}
        async with asyncio.TaskGroup() as group:
            for order, graph_input in inputs.items():
                group.create_task(graph.ainvoke(graph_input, {"configurable": {"thread_id": order}}, durability="sync"))
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())

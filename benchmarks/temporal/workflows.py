"""The workflow worker. It also serves HTTP, so that an eager start delivers the first task without a poll."""

from typing import Any

import uvloop
from temporalio.worker import Worker

from benchmarks.http_frontend import serve_flow
from benchmarks.standard import Order, Receipt
from benchmarks.temporal.client import connect_client
from benchmarks.temporal.flow import Flow

QUEUE = "flows"


async def serve_workflow(workflow_class: Any, **worker_options: Any) -> None:
    client = await connect_client()

    async def run_flow(order: Order) -> Receipt:
        options = {"id": order.id, "task_queue": QUEUE, "request_eager_start": True}
        receipt: Receipt = await client.execute_workflow(workflow_class.run, order, **options)
        return receipt

    worker = Worker(client, task_queue=QUEUE, workflows=[workflow_class], no_remote_activities=True, **worker_options)
    async with worker:
        await serve_flow(run_flow)


if __name__ == "__main__":
    uvloop.run(serve_workflow(Flow))

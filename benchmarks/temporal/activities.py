"""The activities, and the activity worker of the function flow."""

from datetime import timedelta
from typing import Any

import uvloop
from temporalio import activity
from temporalio.worker import Worker

from benchmarks import standard
from benchmarks.garbage_collection import tune_garbage_collector
from benchmarks.standard import Order, Receipt
from benchmarks.temporal.client import connect_client

QUEUE = "steps"
ACTIVITY_OPTIONS = {"task_queue": QUEUE, "start_to_close_timeout": timedelta(seconds=60)}


@activity.defn
async def review(order: Order) -> Order:
    return standard.review(order)


@activity.defn
async def charge(order: Order) -> Receipt:
    info = activity.info()
    return standard.charge(order, f"{info.workflow_run_id}-{info.activity_id}")


async def run_activity_worker(**worker_options: Any) -> None:
    # Both workers keep the default of five pollers. Autoscaling pollers had a lower throughput on this server.
    worker = Worker(await connect_client(), task_queue=QUEUE, **worker_options)
    tune_garbage_collector()
    await worker.run()


if __name__ == "__main__":
    uvloop.run(run_activity_worker(activities=[review, charge]))

"""Temporal, with each step in an activity. `MAX_ATTEMPTS` limits the attempts of the payment, unless it is 0."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.crashes import steps
from benchmarks.temporal.client import connect_client

QUEUE = "orders"
TIMEOUT = timedelta(seconds=30)
ACTIVITIES = [
    activity.defn(step) for step in (steps.prepare_order, steps.pay_order, steps.confirm_order, steps.escalate_order)
]


@workflow.defn
class OrderWorkflow:
    @workflow.run
    async def process_order(self, order: str, max_attempts: int) -> None:
        await workflow.execute_activity(steps.prepare_order, order, start_to_close_timeout=TIMEOUT)
        policy = RetryPolicy(maximum_attempts=max_attempts)
        try:
            await workflow.execute_activity(steps.pay_order, order, start_to_close_timeout=TIMEOUT, retry_policy=policy)
        except ActivityError:
            await workflow.execute_activity(steps.escalate_order, order, start_to_close_timeout=TIMEOUT)
        else:
            await workflow.execute_activity(steps.confirm_order, order, start_to_close_timeout=TIMEOUT)


async def main() -> None:
    client, max_attempts = await connect_client(), int(os.environ["MAX_ATTEMPTS"])
    for order in await steps.take_new_orders():
        await client.start_workflow(OrderWorkflow.process_order, args=[order, max_attempts], id=order, task_queue=QUEUE)
    runner = UnsandboxedWorkflowRunner()
    await Worker(
        client, task_queue=QUEUE, workflows=[OrderWorkflow], activities=ACTIVITIES, workflow_runner=runner
    ).run()


if __name__ == "__main__":
    asyncio.run(main())

"""DBOS, whose steps are not retried after an error by default. It recovers pending workflows when it starts."""

import asyncio

from dbos import DBOS, SetWorkflowID

from benchmarks.crashes import steps
from benchmarks.dbos.runtime import launch_dbos

STEPS = [DBOS.step()(step) for step in (steps.prepare_order, steps.pay_order, steps.confirm_order)]


@DBOS.workflow()
async def process_order(order: str) -> None:
    for step in STEPS:
        await step(order)


async def main() -> None:
    for order in await steps.take_new_orders():
        with SetWorkflowID(order):
            await DBOS.start_workflow_async(process_order, order)
    await asyncio.Event().wait()


if __name__ == "__main__":
    launch_dbos("crashes", [])
    asyncio.run(main())

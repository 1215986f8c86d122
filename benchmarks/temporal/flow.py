from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from benchmarks.standard import STEP_COUNT, Order, Receipt
    from benchmarks.temporal.activities import ACTIVITY_OPTIONS, charge, review


@workflow.defn
class Flow:
    @workflow.run
    async def run(self, order: Order) -> Receipt:
        for _ in range(STEP_COUNT):
            order = await workflow.execute_activity(review, order, **ACTIVITY_OPTIONS)
        receipt: Receipt = await workflow.execute_activity(charge, order, **ACTIVITY_OPTIONS)
        return receipt

"""The function flow, with an idempotent or a non-idempotent effect."""

from langgraph.func import entrypoint

from benchmarks.mesh.handlers import capture, charge, review
from benchmarks.standard import STEP_COUNT, Input, Order, Output, Receipt
from recibo import Effect, delegate, perform


async def run_steps(order: Order, final_effect: Effect[Order, Receipt]) -> Output:
    for _ in range(STEP_COUNT):
        order = await delegate(review, order)
    return {"receipt": await perform(final_effect, order)}


@entrypoint()
async def review_and_charge(flow_input: Input) -> Output:
    return await run_steps(flow_input["order"], charge)


@entrypoint()
async def review_and_capture(flow_input: Input) -> Output:
    return await run_steps(flow_input["order"], capture)

"""The standard flow's specialist, with a delay that simulates a model request."""

import asyncio

from benchmarks import standard
from benchmarks.mesh.handlers import review
from benchmarks.standard import Order
from recibo import Context, specialist

CALL_SECONDS = 0.2


@specialist(review)
async def reviewer(order: Order, ctx: Context) -> Order:
    await asyncio.sleep(CALL_SECONDS)
    return standard.review(order)

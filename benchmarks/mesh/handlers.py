from benchmarks import standard
from benchmarks.standard import Order, Receipt
from recibo import Capability, Context, Effect, effect, specialist

review = Capability("review", Order, Order)
charge = Effect("charge", Order, Receipt, idempotent=True)
capture = Effect("capture", Order, Receipt, idempotent=False)


@specialist(review)
async def reviewer(order: Order, ctx: Context) -> Order:
    return standard.review(order)


@effect(charge)
async def charger(order: Order, ctx: Context) -> Receipt:
    return standard.charge(order, ctx.idempotency_key)


@effect(capture)
async def capturer(order: Order, ctx: Context) -> Receipt:
    return standard.charge(order, ctx.idempotency_key)

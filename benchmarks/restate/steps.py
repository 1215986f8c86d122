import restate

from benchmarks import standard
from benchmarks.restate.endpoint import create_app, serve_app
from benchmarks.standard import Order, Receipt

steps = restate.Service("steps")


@steps.handler()
async def review(ctx: restate.Context, order: Order) -> Order:
    return standard.review(order)


@steps.handler()
async def charge(ctx: restate.Context, order: Order) -> Receipt:
    # Restate journals a handler's result, and the request id is stable across retries, so `ctx.run` would only add a
    # write.
    return standard.charge(order, ctx.request().id)


app = create_app(steps)

if __name__ == "__main__":
    serve_app("benchmarks.restate.steps:app")

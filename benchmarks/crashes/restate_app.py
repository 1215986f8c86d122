"""Restate, with each step in `ctx.run_typed`. `MAX_ATTEMPTS` limits the attempts of the payment."""

import os

import restate

from benchmarks.crashes import steps
from benchmarks.restate.endpoint import create_app, serve_app

PAYMENT_OPTIONS = restate.RunOptions[str](max_attempts=int(os.environ["MAX_ATTEMPTS"]) or None)
orders = restate.Service("orders")


@orders.handler()
async def process_order(ctx: restate.Context, order: str) -> None:
    await ctx.run_typed("prepare", steps.prepare_order, order=order)
    try:
        await ctx.run_typed("pay", steps.pay_order, PAYMENT_OPTIONS, order=order)
    except restate.TerminalError:
        await ctx.run_typed("escalate", steps.escalate_order, order=order)
    else:
        await ctx.run_typed("confirm", steps.confirm_order, order=order)


app = create_app(orders)

if __name__ == "__main__":
    serve_app("benchmarks.crashes.restate_app:app")

"""Recibo, with an effect's default policy."""

from langgraph.func import entrypoint

from benchmarks.crashes import steps
from recibo import Capability, Context, Effect, delegate, effect, perform, specialist

prepare, confirm = Capability("prepare", str, str), Capability("confirm", str, str)
pay = Effect("pay", str, str)


@specialist(prepare)
async def handle_prepare(order: str, ctx: Context) -> str:
    return await steps.prepare_order(order)


@effect(pay)
async def handle_pay(order: str, ctx: Context) -> str:
    return await steps.pay_order(order)


@specialist(confirm)
async def handle_confirm(order: str, ctx: Context) -> str:
    return await steps.confirm_order(order)


@entrypoint()
async def process_order(order: str) -> str:
    await delegate(prepare, order)
    await perform(pay, order)
    return await delegate(confirm, order)

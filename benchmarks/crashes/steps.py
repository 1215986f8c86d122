"""The three steps that every system runs. This module is also imported in Aegra's environment, which lacks Recibo."""

import os

import httpx

CRASH_POINTS = {
    "before_step": "In the step before the payment",
    "before_request": "In the payment's step, before its request",
    "in_request": "After the bank has paid, before its response",
    "after_response": "After the response, before the step returns",
    "after_step": "In the step after the payment",
}


async def call_bank(action: str, order: str = "") -> str:
    """Send `action` to the bank, which withholds its response if the order must crash there."""
    async with httpx.AsyncClient(timeout=None, trust_env=False, verify=False) as client:
        return (await client.post(f"{os.environ['BANK_URL']}/{action}/{order}")).raise_for_status().text


async def take_new_orders() -> list[str]:
    """Return the orders to start. After a restart there are none, so only the system's own recovery continues them."""
    return (await call_bank("take_orders")).split()


async def prepare_order(order: str) -> str:
    return await call_bank("before_step", order)


async def pay_order(order: str) -> str:
    await call_bank("before_request", order)
    await call_bank("in_request", order)
    return await call_bank("after_response", order)


async def confirm_order(order: str) -> str:
    await call_bank("after_step", order)
    return await call_bank("confirm", order)


async def escalate_order(order: str) -> str:
    """Report that the payment's step has failed, so that a person must decide."""
    return await call_bank("escalate", order)

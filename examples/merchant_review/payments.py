"""The effect handler, which calls the payments service to hold a merchant's payouts."""

import os

import httpx

from contracts import Hold, HoldReceipt, hold_payouts
from recibo import Context, NotApplied, RetryAfter, effect

URL = f"http://{os.environ.get('PAYMENTS_HOST', '127.0.0.1')}:{os.environ.get('PAYMENTS_PORT', '8471')}"

payments = httpx.Client(base_url=URL, timeout=10, trust_env=False)


@effect(hold_payouts)
def hold(order: Hold, ctx: Context) -> HoldReceipt:
    try:
        response = payments.post(
            "/holds", json=order.model_dump(mode="json"), headers={"Idempotency-Key": ctx.idempotency_key}
        )
    except httpx.ConnectError:
        # Nothing was sent, so nothing was applied. Any other error leaves the outcome unknown.
        raise RetryAfter(
            "3s", f"The payments service doesn't answer at {URL}. Start it: python3 payments_service.py"
        ) from None
    if response.is_client_error:
        raise NotApplied(f"The payments service refused the hold: {response.text}", retry=False)
    response.raise_for_status()
    return HoldReceipt.model_validate_json(response.content)

"""The effect handlers. Each is one request to the bank, which honours the idempotency key."""

import httpx
from pydantic import BaseModel
from terms import Claim, Refund, Reservation, refund, release, reserve

from recibo import Context, NotApplied, RetryAfter, effect

bank = httpx.Client(base_url="http://127.0.0.1:8472", timeout=10, trust_env=False)


@effect(reserve)
def reserve_funds(claim: Claim, ctx: Context) -> Reservation:
    return post_to_bank("/reserve", claim, ctx)


@effect(release)
def release_funds(reservation: Reservation, ctx: Context) -> Reservation:
    return post_to_bank("/release", reservation, ctx)


@effect(refund)
def pay_refund(order: Refund, ctx: Context) -> Reservation:
    return post_to_bank("/refund", order, ctx)


def post_to_bank(path: str, order: BaseModel, ctx: Context) -> Reservation:
    try:
        response = bank.post(path, json=order.model_dump(mode="json"), headers={"Idempotency-Key": ctx.idempotency_key})
    except httpx.ConnectError:
        # Nothing was sent, so nothing was applied. Any other error leaves the outcome unknown.
        raise RetryAfter("3s", "The bank doesn't answer. Start it: python3 stand_in.py") from None
    if response.is_client_error:
        raise NotApplied(f"The bank refused: {response.json()['error']}", retry=False)
    return Reservation.model_validate_json(response.raise_for_status().content)

"""The contracts that the graph and the effect handlers share: types and approval rules."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from recibo import Approval, Effect

Amount = Annotated[Decimal, Field(gt=0, decimal_places=2)]


class Claim(BaseModel, frozen=True):
    order: str
    amount: Amount


class Reservation(BaseModel, frozen=True):
    reservation: int


class Refund(Claim, frozen=True):
    reservation: int


dual_approval = Approval(roles=["finance"], count=2, threshold=("amount", 100), editable=["amount"], expires="2m")

reserve = Effect("reserve", Claim, Reservation, idempotent=True)
# The input of `release` is the output of `reserve`, so `release` can be the undo of `reserve`.
release = Effect("release", Reservation, Reservation, idempotent=True)
refund = Effect("refund", Refund, Reservation, idempotent=True, approval=dual_approval)

"""The effect that the agent and the effect handler share."""

from decimal import Decimal

from pydantic import BaseModel, Field

from recibo import Approval, Effect


class Payment(BaseModel):
    """Send an amount in euros to a payee."""

    payee: str
    amount: Decimal = Field(gt=0, le=5000)


send_payment = Effect("send_payment", Payment, str, approval=Approval(roles=["finance"]))

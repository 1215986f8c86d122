"""The contracts that the graph, the specialist and the effect handler share."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from recibo import Approval, Capability, Effect

Money = Annotated[Decimal, Field(ge=0, max_digits=15, decimal_places=2)]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Merchant(Model):
    id: Annotated[str, Field(min_length=1)]
    name: str
    currency: Annotated[str, Field(pattern=r"^[A-Z]{3}$")]


class Transaction(Model):
    id: str
    at: AwareDatetime
    kind: Literal["sale", "refund", "chargeback"]
    amount: Annotated[Money, Field(gt=0)]


class Evidence(Model):
    merchant: Merchant
    transactions: list[Transaction]


class Risk(Model):
    level: Literal["low", "medium", "high"]
    chargeback_ratio: Decimal
    """Chargebacks per sale, by count."""
    refund_rate: Decimal
    """Refunds per sale, by amount."""
    velocity: int
    """The most sales in any one hour."""
    balance: Decimal
    """Sales, less refunds and chargebacks: what the merchant would be paid."""
    findings: list[str]


class Hold(Model):
    merchant_id: str
    amount: Money
    currency: str
    reason: str


class HoldReceipt(Model):
    hold_id: str
    amount: Money
    currency: str


risk_review = Capability("risk-review", Evidence, Risk, timeout=120, attempts=3)

# The payments service honours idempotency keys, so an attempt whose outcome is unknown may be sent again.
hold_payouts = Effect("hold-payouts", Hold, HoldReceipt, idempotent=True, approval=Approval(roles=["risk-officer"]))

"""The contracts that the graph, the agent and the effect handler share."""

from decimal import Decimal

from pydantic import BaseModel

from recibo import Approval, Capability, Effect


class Payment(BaseModel):
    """Pay an invoice."""

    invoice: str
    amount: Decimal


payables = Capability("payables", str, str, timeout=120)
pay = Effect("pay", Payment, str, approval=Approval(roles=["finance"]))

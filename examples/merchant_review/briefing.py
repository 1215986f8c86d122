"""The policy prompt and the calculation tool that the Agno agent and the CrewAI crew share."""

from reviewer import MAX_CHARGEBACK_RATIO, MAX_REFUND_RATE, MAX_SALES_PER_HOUR, assess_risk

from contracts import risk_review
from recibo import current_input

POLICY = (
    f"Write a finding for a chargeback_ratio above {MAX_CHARGEBACK_RATIO}, a refund_rate above {MAX_REFUND_RATE} "
    f"and a velocity above {MAX_SALES_PER_HOUR}. The level is high with a finding on chargebacks or with two "
    "findings, medium with one, and otherwise low. Report the measured figures unchanged."
)


def measure() -> str:
    """Compute the merchant's chargeback ratio, refund rate, velocity and balance from its transactions."""
    return assess_risk(current_input(risk_review)).model_dump_json(exclude={"level", "findings"})

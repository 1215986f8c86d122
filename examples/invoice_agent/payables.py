"""An Agno agent whose tool needs an approval. The agent has no credentials for the payment."""

from agno.agent import Agent
from invoice_contracts import pay, payables

from recibo import Context, agno_effect_tool, agno_specialist


def build_agent(ctx: Context) -> Agent:
    return Agent(
        name="Payables clerk",
        instructions="Pay the invoice in the message, and report the outcome in one sentence.",
        # The business key allows one payment for each invoice, across all executions.
        tools=[agno_effect_tool(pay, key=lambda payment: payment.invoice)],
    )


handler = agno_specialist(payables, build_agent)

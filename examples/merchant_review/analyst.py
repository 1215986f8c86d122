"""The specialist as an Agno agent. It needs the extra `agno`, and an engine in recibo.yaml."""

from agno.agent import Agent
from briefing import POLICY, measure
from reviewer import log_run

from contracts import risk_review
from recibo import Context, agno_specialist


def build_agent(ctx: Context) -> Agent:
    log_run(ctx)
    return Agent(
        name="Risk analyst",
        instructions=["Review the merchant's risk. First call `measure` for its figures.", POLICY],
        tools=[measure],
    )


review = agno_specialist(risk_review, build_agent)

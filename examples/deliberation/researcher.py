"""An Agno agent. Each turn supplies its own instructions, so the agent's instructions only describe its role."""

from agno.agent import Agent
from members import researcher

from recibo import Context, agno_specialist


def build_agent(ctx: Context) -> Agent:
    return Agent(name="Researcher", instructions="You research markets. Keep facts apart from guesses.")


take_turn = agno_specialist(researcher, build_agent)

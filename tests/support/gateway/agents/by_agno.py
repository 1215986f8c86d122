from agno.agent import Agent
from forecast import build_capability, weather

from recibo import agno_model, agno_specialist, current_input

forecast = build_capability("agno")


def build_agent(ctx):
    question = current_input(forecast)
    return Agent(model=agno_model(question.engine), tools=[weather], instructions="Report the city's weather.")


handler = agno_specialist(forecast, build_agent)

from crewai import Agent, Crew, Task
from crewai.tools import tool
from forecast import build_capability, weather

from recibo import crewai_llm, crewai_specialist, current_input

forecast = build_capability("crewai")


def build_crew(ctx):
    llm, tools = crewai_llm(current_input(forecast).engine), [tool("weather")(weather)]
    agent = Agent(role="Forecaster", goal="Report the weather.", backstory="Brief.", llm=llm, tools=tools)
    task = Task(description="Report the weather in {city}.", expected_output="The temperature.", agent=agent)
    return Crew(agents=[agent], tasks=[task])


handler = crewai_specialist(forecast, build_crew)

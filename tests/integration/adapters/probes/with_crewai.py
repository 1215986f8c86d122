"""One crew that all calls share, with CrewAI's tracing enabled."""

from crewai import Agent, Crew, Task
from crewai.tools import tool

from recibo import crewai_effect_tool, crewai_specialist
from recibo.testing import look_up, probe, probe_pay, request_payment

tools = [tool("look_up")(look_up), tool("request_payment")(request_payment), crewai_effect_tool(probe_pay)]
agent = Agent(role="Prober of {marker}", goal="Score {text}", backstory="Careful.", tools=tools)
task = Task(description="Text: {text} Marker: {marker}", expected_output="A score.", agent=agent)
crew = Crew(agents=[agent], tasks=[task], tracing=True, share_crew=True)
handler = crewai_specialist(probe, lambda ctx: crew)

"""A CrewAI crew. Recibo adds each turn's instructions to the crew's first task."""

from crewai import Agent, Crew, Task
from members import finance

from recibo import Context, crewai_specialist


def build_crew(ctx: Context) -> Crew:
    controller = Agent(role="Controller", goal="Know what a plan costs.", backstory="You distrust round numbers.")
    turn = Task(description="Take this turn.", expected_output="What the turn asks for.", agent=controller)
    return Crew(agents=[controller], tasks=[turn])


take_turn = crewai_specialist(finance, build_crew)

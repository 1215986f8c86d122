"""The specialist as a CrewAI crew. It needs the extra `crewai`, and an engine in recibo.yaml."""

from briefing import POLICY, measure
from crewai import Agent, Crew, Task
from crewai.tools import tool
from reviewer import log_run

from contracts import risk_review
from recibo import Context, crewai_specialist


def build_crew(ctx: Context) -> Crew:
    log_run(ctx)
    investigator = Agent(
        role="Investigator",
        goal="Establish a merchant's figures.",
        backstory="You measure, and never estimate.",
        tools=[tool("measure")(measure)],
    )
    assessor = Agent(role="Assessor", goal="Rate a merchant's risk.", backstory="You apply the policy as written.")
    investigate = Task(
        description="Call `measure` for the figures of {merchant}, whose transactions are {transactions}.",
        expected_output="The four figures, and anything unusual in the transactions.",
        agent=investigator,
    )
    rate = Task(description=f"Rate the merchant's risk. {POLICY}", expected_output="The rating.", agent=assessor)
    return Crew(agents=[investigator, assessor], tasks=[investigate, rate])


review = crewai_specialist(risk_review, build_crew)

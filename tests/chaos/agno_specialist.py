"""The specialist of `paying_specialist.py` as an Agno agent. Only the workers of `agno-work` import this module."""

from agno.agent import Agent
from paying_specialist import ENGINE, agno_work, fail_if_planned, pay_invoice

from recibo import agno_model, agno_specialist, specialist

_agent = Agent(model=agno_model(ENGINE), tools=[pay_invoice], telemetry=False)
_adapter = agno_specialist(agno_work, lambda ctx: _agent)


@specialist(agno_work)
async def handle_agno_work(job, ctx):
    result = await _adapter.handle(job, ctx)
    await fail_if_planned(job, ctx)
    return result

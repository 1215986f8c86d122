"""One agent that all calls share, with every setting that the adapter must override."""

from agno.agent import Agent
from agno.models.openai import OpenAIChat

from recibo import agno_effect_tool, agno_specialist
from recibo.testing import look_up, probe, probe_pay, request_payment

user_model = OpenAIChat(id="scripted", base_url="http://127.0.0.1:0/v1", api_key="own", retries=2)
tools = [look_up, request_payment, agno_effect_tool(probe_pay)]
agent = Agent(name="prober", model=user_model, tools=tools, session_state={"text": "state"}, retries=2, telemetry=True)
handler = agno_specialist(probe, lambda ctx: agent)

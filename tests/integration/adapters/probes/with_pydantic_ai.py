"""One agent that all calls share, with a model that the adapter must replace."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from recibo import pydantic_ai_effect_tool, pydantic_ai_specialist
from recibo.testing import look_up, probe, probe_pay, request_payment

user_model = OpenAIResponsesModel("scripted", provider=OpenAIProvider(base_url="http://127.0.0.1:0/v1", api_key="own"))
agent = Agent(user_model, name="prober", tools=[look_up, request_payment, pydantic_ai_effect_tool(probe_pay)])
handler = pydantic_ai_specialist(probe, lambda ctx: agent)

"""One agent that all calls share, with a model name that selects the engine."""

from agents import Agent, function_tool

from recibo import openai_agents_effect_tool, openai_agents_specialist
from recibo.testing import look_up, probe, probe_pay, request_payment

tools = [function_tool(look_up), function_tool(request_payment), openai_agents_effect_tool(probe_pay)]
agent = Agent("prober", model="scripted", tools=tools)
handler = openai_agents_specialist(probe, lambda ctx: agent, run_options=lambda ctx: {"max_turns": 50})

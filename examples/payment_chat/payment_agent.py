"""A LangChain agent with one tool, whose effect needs an approval."""

from langchain.agents import create_agent
from payment_contracts import send_payment
from rule_based_model import RuleBasedModel

from recibo import effect_tool

graph = create_agent(RuleBasedModel(), [effect_tool(send_payment)])

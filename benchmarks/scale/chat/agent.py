"""A LangChain agent with no dependency on Recibo. Its model is a loopback provider that responds immediately."""

import os

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"Sun in {city}."


model = ChatOpenAI(model="scripted", base_url=os.environ["BENCH_PROVIDER_URL"], api_key=SecretStr("none"))
graph = create_agent(model, [weather])

"""Each framework's own model client, in an agent that has one tool. Each function returns the agent's final text."""

import os

from recibo.adapters import TELEMETRY_OPT_OUT_VARIABLES

PROMPT = "How is the weather in Lima and Quito?"


def disable_telemetry(monkeypatch, storage_directory):
    for variables in [*TELEMETRY_OPT_OUT_VARIABLES.values(), {"LANGSMITH_TRACING": "false"}]:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("CREWAI_STORAGE_DIR", os.fspath(storage_directory))


def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"It is mild in {city}."


async def run_langchain(engine, credentials, stream, **options):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model=engine, streaming=stream, **credentials, **options), [weather])
    return agent.invoke({"messages": [("user", PROMPT)]})["messages"][-1].text


async def run_langchain_responses(engine, credentials, stream):
    return await run_langchain(engine, credentials, stream, use_responses_api=True)


async def run_agno(engine, credentials, stream, model_class_name="OpenAIResponses"):
    from agno.agent import Agent
    from agno.models import openai

    model = getattr(openai, model_class_name)(id=engine, **credentials)
    result = Agent(model=model, tools=[weather], telemetry=False).run(PROMPT, stream=stream)
    return "".join(event.content or "" for event in result) if stream else result.content


async def run_agno_chat(engine, credentials, stream):
    return await run_agno(engine, credentials, stream, "OpenAIChat")


async def run_crewai(engine, credentials, stream):
    from crewai import LLM, Agent
    from crewai.tools import tool

    llm = LLM(model=engine, provider="openai", stream=stream, **credentials)
    agent = Agent(role="Forecaster", goal="Report.", backstory="None.", llm=llm, tools=[tool(weather)])
    return (await agent.kickoff_async(PROMPT)).raw


async def run_pydantic_ai(engine, credentials, stream):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async with AsyncOpenAI(**credentials) as client:
        agent = Agent(OpenAIResponsesModel(engine, provider=OpenAIProvider(openai_client=client)), tools=[weather])
        if not stream:
            return (await agent.run(PROMPT)).output
        async with agent.run_stream(PROMPT) as result:
            return await result.get_output()


async def run_openai_agents(engine, credentials, stream):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    async with AsyncOpenAI(**credentials) as client:
        agent = Agent(name="Forecaster", model=OpenAIResponsesModel(engine, client), tools=[function_tool(weather)])
        run_config = RunConfig(tracing_disabled=True)
        if not stream:
            return (await Runner.run(agent, PROMPT, run_config=run_config)).final_output
        result = Runner.run_streamed(agent, PROMPT, run_config=run_config)
        async for _ in result.stream_events():
            pass
        return result.final_output


AGENT_RUNNERS = [
    *(run_langchain, run_langchain_responses, run_agno, run_agno_chat, run_crewai, run_pydantic_ai, run_openai_agents)
]

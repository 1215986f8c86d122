"""An AgentOS with A2A."""

import os

import uvicorn
from agno.agent import Agent
from agno.models.openai import OpenAILike
from agno.os import AgentOS
from pydantic import BaseModel


class Done(BaseModel):
    tag: str
    serial: int


model = OpenAILike(id="scripted", base_url=os.environ["MODEL_URL"], api_key="scripted")
agents = [
    Agent(id="plain", name="plain", model=model, telemetry=False),
    Agent(id="typed", name="typed", model=model, output_schema=Done, telemetry=False),
]
app = AgentOS(agents=agents, a2a_interface=True, telemetry=False).get_app()
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="warning")

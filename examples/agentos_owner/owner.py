"""An Agno workflow that owns the process. The mesh only runs and records the workflow's one delegation."""

import os
from hashlib import sha256

import uvicorn
from agno.agent import Agent
from agno.db.json import JsonDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.workflow import HumanReview, OnError, Step, StepInput, StepOutput, Workflow
from tickets import Routing, Ticket, triage

from recibo import AsyncClient


async def triage_ticket(step_input: StepInput) -> StepOutput:
    assert step_input.workflow_session is not None
    ticket, session = Ticket(text=str(step_input.input)), step_input.workflow_session.session_id
    # Agno generates a new run id for every run, so the key is derived from values that a rerun has in common with the
    # first run.
    key = sha256(f"{session}\n{ticket.text}".encode()).hexdigest()
    async with AsyncClient() as mesh:
        while True:
            call = await mesh.delegate(triage.name, ticket, conversation_id=session, key=key, wait=30)
            if call.error:
                raise RuntimeError(f"Triage failed: {call.error.message}")
            if call.state == "completed":
                return StepOutput(content=f"{ticket.text}\n\n{Routing(**call.output).model_dump_json()}")


writer = Agent(
    name="writer",
    model=OpenAIChat(id="gpt-5-mini"),
    instructions="You get a ticket and its routing. Tell the customer in two sentences who will answer, and how soon.",
    telemetry=False,
)
workflow = Workflow(
    id="tickets",
    steps=[
        Step(name="triage", executor=triage_ticket, human_review=HumanReview(on_error=OnError.fail)),
        Step(name="reply", agent=writer),
    ],
    db=JsonDb(db_path=".agentos"),
    telemetry=False,
)
app = AgentOS(workflows=[workflow], telemetry=False).get_app()

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "7777")))

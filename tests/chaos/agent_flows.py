"""Ordinary agent code that could pay twice. Only orchestrators import this module, so workers start without it."""

import asyncio
from contextlib import suppress

from flows import EFFECTS, build_chain
from kit import Job
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool

from recibo import Rejected, chat_model, effect_tool, perform, wait_for

SIGNAL_TIMEOUT_SECONDS = 1
PAYMENT_TIMEOUT_SECONDS = {"pay-approved": 2, "pay": 0.15, "pay-again": 0.15, "pay-lookup": 0.15}


@tool
async def pay_and_post(tag: str) -> str:
    """Pay, and then post the journal entry."""
    result = await perform(EFFECTS["pay"], Job(tag=tag))
    raise ConnectionError(f"Could not post {result.model_dump_json()}")


paying_agent = create_agent(chat_model(), [effect_tool(EFFECTS["pay"], description="Pay.")])
retrying_agent = create_agent(chat_model(), [pay_and_post], middleware=[ToolRetryMiddleware(initial_delay=0.1)])


async def pay_in_loop(state):
    job = Job(tag=f"{state['tag']}/pay")
    return {"results": [(await perform(EFFECTS[state["effect"]], job)).model_dump() for _ in range(2)]}


async def receive_signal(state):
    while True:
        with suppress(TimeoutError):
            return {"last": await asyncio.wait_for(wait_for("go", int), SIGNAL_TIMEOUT_SECONDS)}


async def pay_or_fall_back(state):
    try:
        async with asyncio.timeout(PAYMENT_TIMEOUT_SECONDS[state["effect"]]):
            result = await perform(EFFECTS[state["effect"]], Job(tag=f"{state['tag']}/pay", value=state["last"]))
    except TimeoutError, Rejected:
        result = await perform(EFFECTS["pay"], Job(tag=f"{state['tag']}/fallback", value=state["last"]))
    return {"results": [result.model_dump()]}


retry_loop = build_chain(pay_in_loop)
timeout = build_chain(receive_signal, pay_or_fall_back)

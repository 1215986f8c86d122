"""A specialist whose model chooses the input of an effect, and flows that delegate to it.

The specialist reports to the fake external service before and after the effect, so that a test can kill it there.
"""

import asyncio
import datetime
import json
import uuid
from typing import Any, TypedDict

import aiohttp
from kit import Done, Job, call_external_service, flow, pay, pay_again, pay_approved
from langgraph.graph import START, StateGraph

from recibo import CallFailed, Capability, delegate, perform, specialist

clerk = Capability("clerk", Job, Any, backoff=0.05)
EFFECTS = {effect.name: effect for effect in (pay, pay_approved, pay_again)}


class State(TypedDict, total=False):
    tag: str
    options: dict[str, Any]
    result: Any


@flow
def delegating():
    async def delegate_task(state):
        try:
            return {"result": await delegate(clerk, Job(tag=state["tag"], value=state["options"]))}
        except CallFailed as error:
            return {"result": {"error": error.message, "applied": error.applied_effects}}

    return StateGraph(State).add_node(delegate_task).add_edge(START, "delegate_task")


async def request_first_chunk(model, tag, try_count=1):
    """Return the first text of a streamed response, without reading the rest. No two prompts are equal.

    Each try but the last is ignored, as if it had timed out in OpenAI's client.
    """
    prompt = f"It is {datetime.datetime.now(datetime.UTC)}, run id {uuid.uuid4()}. Choose an amount for {tag}."
    body = {"model": model.name, "stream": True, "messages": [{"role": "user", "content": prompt}]}
    headers = {"Authorization": f"Bearer {model.api_key}"}
    for retry_count in range(1, try_count):
        async with aiohttp.request("POST", f"{model.base_url}/chat/completions", json=body, headers=headers):
            headers["x-stainless-retry-count"] = str(retry_count)
    async with aiohttp.request("POST", f"{model.base_url}/chat/completions", json=body, headers=headers) as response:
        response.raise_for_status()
        async for line in response.content:
            if line.startswith(b"data: {") and (text := json.loads(line[6:])["choices"][0]["delta"].get("content")):
                return text
    raise RuntimeError("The stream had no text.")


async def disconnect_during_request(ctx, tag):
    """Close a request's connection when the test opens the gate `-disconnect`, and then wait at the gate `-resend`."""
    request = asyncio.create_task(request_first_chunk(ctx.model, tag))
    await call_external_service("clerk", "work", Job(tag=f"{tag}-disconnect"), ctx)
    request.cancel()
    await asyncio.wait([request])
    await call_external_service("clerk", "work", Job(tag=f"{tag}-resend"), ctx)


@specialist(clerk)
async def handle_clerk(job, ctx):
    options = job.value
    is_resending = ctx.attempt == options.get("resending_attempt", 1)
    if options.get("disconnects") and ctx.attempt == 1:
        await disconnect_during_request(ctx, job.tag)
    amount = await request_first_chunk(ctx.model, job.tag, options.get("try_count", 1) if is_resending else 1)
    await call_external_service("clerk", "work", Job(tag=f"{job.tag}-before"), ctx)
    payment = Job(tag=job.tag, value=amount * options.get("repeat_count", 1))
    try:
        done: Done = await perform(EFFECTS[options.get("effect", "pay")], payment)
    except BaseException:
        if not options.get("catches"):
            raise
        try:
            outcome = await request_first_chunk(ctx.model, job.tag)
        except aiohttp.ClientResponseError as error:
            outcome = error.status
        await call_external_service("clerk", "work", Job(tag=f"{job.tag}-caught", value=outcome), ctx)
        return "invented"
    await call_external_service("clerk", "work", Job(tag=f"{job.tag}-after"), ctx)
    return done.value

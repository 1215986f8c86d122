"""A specialist whose model calls a tool that performs a non-idempotent effect, and the flow that delegates to it.

The workers of `work` serve it, so it needs no further process, and the dispatch faults hit its calls too.
"""

import json
import os

import aiohttp
import flows
from kit import Done, Job, call_external_service

from recibo import Capability, NonRetryable, Rejected, delegate, specialist

ENGINE = "uncached"
agno_work = Capability("agno-work", Job, Done, attempts=50)
_CAPABILITIES = {capability.name: capability for capability in (flows.work, agno_work)}


async def pay_invoice(effect: str, tag: str, amount: int) -> str:
    """Pay `amount` through `effect`."""
    try:
        result = await flows.make_call(effect, Job(tag=tag, value=amount))
    except Rejected:
        result = Done(tag=tag, value="rejected", serial=0)
    return result.model_dump_json()


async def fail_if_planned(job, ctx):
    """Raise the error that the order's ending, `job.value`, plans for after the payment."""
    if job.value == "fail":
        raise NonRetryable("As planned.")
    if job.value == "handler-error":  # The external service fails the first request with this tag.
        await call_external_service("work", "work", Job(tag=f"{job.tag}/report"), ctx)


async def _request_completion(messages, ctx):
    """Return the model's next message. An error fails the attempt, and the next attempt uses another gateway."""
    gateways = os.environ["GATEWAYS"].split()
    url = f"{gateways[(ctx.attempt - 1) % len(gateways)]}/v1/chat/completions"
    tool = {"type": "function", "function": {"name": pay_invoice.__name__, "parameters": {"type": "object"}}}
    body = {"model": ENGINE, "messages": messages, "tools": [tool]}
    headers = {"Authorization": f"Bearer {ctx.model.api_key}"}
    async with aiohttp.request("POST", url, json=body, headers=headers, raise_for_status=True) as response:
        return (await response.json())["choices"][0]["message"]


async def _run_tool_loop(job, ctx):
    messages = [{"role": "user", "content": job.model_dump_json()}]
    while tool_calls := (message := await _request_completion(messages, ctx)).get("tool_calls"):
        messages.append(message)
        for call in tool_calls:
            result = await pay_invoice(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return Done.model_validate_json(message["content"])


@specialist(flows.work)
async def handle_work(job, ctx):
    if not job.tag.endswith("/agent"):
        return await flows.handle_work(job, ctx)
    result = await _run_tool_loop(job, ctx)
    await fail_if_planned(job, ctx)
    return result


async def delegate_payment(state):
    result = await delegate(_CAPABILITIES[state["specialist"]], Job(tag=f"{state['tag']}/agent", value=state["ending"]))
    return {"results": [result.model_dump()]}


graph = flows.build_chain(delegate_payment)

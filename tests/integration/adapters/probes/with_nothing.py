"""A tool loop with no framework and no adapter."""

import asyncio
import json

import aiohttp
from opentelemetry import propagate, trace
from pydantic import ValidationError

from recibo import CallFailed, InvalidOutput, blocking, perform, specialist
from recibo.adapters.run import mark_tool_call
from recibo.testing import Finding, look_up, probe, probe_pay, request_payment


def pay(**arguments):
    try:
        return blocking(perform(probe_pay, probe_pay.input.validate(arguments)))
    except CallFailed as error:
        return str(error)


FUNCTIONS = {function.__name__: function for function in (look_up, pay, request_payment)}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in FUNCTIONS]
tracer = trace.get_tracer(__name__)


async def request_completion(model, messages):
    headers = {"Authorization": f"Bearer {model.api_key}"}
    propagate.inject(headers)
    body = {"model": model.name, "messages": messages, "tools": TOOLS}
    async with aiohttp.request("POST", f"{model.base_url}/chat/completions", json=body, headers=headers) as response:
        if not response.ok:
            raise RuntimeError(await response.text())
        return (await response.json())["choices"][0]["message"]


@specialist(probe)
async def handler(inquiry, ctx):
    def start_span(name, **attributes):
        ids = {key: getattr(ctx, key) for key in ("conversation_id", "execution_id", "delegation_id")}
        attributes |= ids | {"agent_id": "prober"}
        return tracer.start_as_current_span(
            name, attributes=attributes, record_exception=False, set_status_on_exception=False
        )

    messages = [{"role": "user", "content": inquiry.model_dump_json()}]
    with start_span("invoke_agent prober"):
        while (message := await request_completion(ctx.model, messages)).get("tool_calls"):
            messages.append(message)
            for call in message["tool_calls"]:
                name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
                with start_span(f"execute_tool {name}", tool_call_id=call["id"]), mark_tool_call(name, call["id"]):
                    record = await asyncio.to_thread(FUNCTIONS[name], **arguments)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": record})
    try:
        return Finding.model_validate_json(message["content"])
    except ValidationError:
        raise InvalidOutput("The model's answer is not a finding.") from None

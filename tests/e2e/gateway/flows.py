"""Flows that run the delegations in their input, and specialists that send the model requests in their input."""

import asyncio
import json
import re
from dataclasses import asdict
from typing import Any, TypedDict

import aiohttp
from kit import Done, Job, call_external_service, flow
from langgraph.graph import START, StateGraph

from recibo import Budget, CallFailed, Capability, Policy, delegate, governed, run_flow, specialist


class State(TypedDict, total=False):
    calls: list[dict[str, Any]]
    results: list[Any]


async def run_call(name, tag, requests, options, in_child=False, budget=None):
    if budget:
        with governed(policies=[Policy(budget=Budget(tokens=budget))]):
            return await run_call(name, tag, requests, options)
    if in_child:
        call = {"name": name, "tag": tag, "requests": requests, "options": options}
        return (await run_flow("free", {"calls": [call]}))["results"][0]
    try:
        result = await delegate(Capability(name, Job, Done, backoff=0.05, **options), Job(tag=tag, value=requests))
    except CallFailed as error:
        return {"category": error.category, "message": str(error), "attempts": error.attempts}
    return result.value and result.value["answers"]


def build_graph():
    async def call_all(state):
        return {"results": await asyncio.gather(*(run_call(**call) for call in state["calls"]))}

    return StateGraph(State).add_node(call_all).add_edge(START, "call_all")


@flow
def free():
    return build_graph()


@flow
def tokens():
    return build_graph()


@flow
def money():
    return build_graph()


async def request_completion(model, request):
    headers = {"Authorization": f"Bearer {model.api_key}", **model.headers}
    url, body = f"{model.base_url}/chat/completions", {"model": model.name} | request
    async with aiohttp.request("POST", url, json=body, headers=headers) as response:
        text = await response.text()
    if not response.ok:
        raise RuntimeError(text)
    if request.get("stream"):
        chunks = map(json.loads, re.findall(r"^data: (\{.*)", text, re.MULTILINE))
        return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    return json.loads(text)["choices"][0]["message"]["content"]


def build_specialist(name):
    """Return a specialist that sends its model requests and then posts `ctx.model` to the fake external service.

    A test can use that model token for as long as it blocks the service's response.
    """

    @specialist(Capability(name, Job, Done))
    async def handle(job, ctx):
        answers = [await request_completion(ctx.model, request) for request in job.value]
        return await call_external_service(
            name, "work", Job(tag=job.tag, value={"model": asdict(ctx.model), "answers": answers}), ctx
        )

    return handle


anyone = build_specialist("anyone")
named = build_specialist("named")
private = build_specialist("private")

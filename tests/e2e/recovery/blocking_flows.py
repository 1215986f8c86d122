"""Handlers that block their thread for as long as the fake external service withholds its response."""

import http.client
import json
import os
from typing import Any, TypedDict
from urllib.parse import urlsplit

from kit import Done, Job, call_external_service, flow
from langgraph.graph import START, StateGraph

from recibo import Effect, effect, perform


class State(TypedDict, total=False):
    tag: str
    name: str
    value: Any
    options: dict[str, Any]
    result: Any


def send_blocking_request(tag):
    request = {"name": "blocking", "action": "apply", "tag": tag, "value": None, "pid": os.getpid()}
    connection = http.client.HTTPConnection(urlsplit(os.environ["TARGET_URL"]).netloc)
    connection.request("POST", "/", json.dumps(request))
    return json.load(connection.getresponse())["result"]


async def handle_async(job, ctx):
    result = await call_external_service("pay", "apply", job, ctx)
    return send_blocking_request(f"{job.tag}/block") if job.value == "block" else result


handle_pay = effect(Effect("pay", Job, Done))(handle_async)
handle_pay_again = effect(Effect("pay-again", Job, Done, idempotent=True))(handle_async)
handle_pay_short = effect(Effect("pay-short", Job, Done, timeout=1))(handle_async)


@effect(Effect("pay-plain", Job, Done))
def handle_pay_plain(job, ctx):
    return send_blocking_request(job.tag)


@flow
def one_effect():
    async def call_node(state):
        contract = Effect(state["name"], Job, Done, **state["options"])
        return {"result": await perform(contract, Job(tag=state["tag"], value=state["value"]))}

    return StateGraph(State).add_node(call_node).add_edge(START, "call_node")

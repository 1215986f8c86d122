"""The kit retries and categorises a provider's errors as the gateway does."""

from typing import TypedDict

import httpx
import pytest
from langgraph.graph import START, StateGraph

from recibo import Capability, chat_model, delegate
from recibo.testing import Mesh, Provider, Reply

summarize = Capability("summarize", str, str, attempts=1)


class State(TypedDict, total=False):
    text: str


async def request_in_node(state):
    return {"text": (await chat_model().ainvoke("Hello?")).content}


async def stream_in_node(state):
    return {"text": "".join([chunk.content async for chunk in chat_model().astream("Hello?")])}


async def request_in_specialist(state):
    return {"text": await delegate(summarize, "Hello?")}


def handle_summarize(text, ctx):
    body = {"model": ctx.model.name, "messages": [{"role": "user", "content": text}]}
    response = httpx.post(f"{ctx.model.base_url}/chat/completions", json=body, trust_env=False)
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


def run_node(node, replies):
    """Return the output text or the error category, and the number of requests that the provider received."""
    graph, remaining = StateGraph(State).add_node("node", node).add_edge(START, "node"), iter(replies)
    with (
        Provider(lambda request: next(remaining, "Recovered.")) as provider,
        Mesh(flows={"flow": graph}, handlers={summarize: handle_summarize}, provider=provider) as mesh,
    ):
        run = mesh.start("flow")
        return run.error.category if run.error else run.output["text"], len(provider.requests)


@pytest.mark.parametrize("node", [request_in_node, stream_in_node, request_in_specialist])
@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([Reply(status=500), Reply(break_after=0)], ("Recovered.", 3)),
        ([Reply(status=429)] * 4, ("Recovered.", 5)),
        ([Reply(status=500)] * 3, ("model_unavailable", 3)),
        ([Reply(status=429, retry_after=600)], ("model_unavailable", 1)),
        ([Reply(status=400)], ("model_rejected", 1)),
        ([Reply(status=401)], ("model_auth", 1)),
    ],
)
def test_only_transient_errors_are_retried(node, replies, expected):
    assert run_node(node, replies) == expected


def test_a_stream_is_not_retried_after_its_first_chunk():
    assert run_node(stream_in_node, [Reply("A long answer in several chunks.", break_after=2)]) == (
        "model_unavailable",
        1,
    )

"""A specialist's handler sends no model request that bypasses the gateway."""

import contextlib
from datetime import UTC, datetime
from typing import TypedDict

import aiohttp
import httpx
import openai
import pytest
import requests
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from recibo import Capability, Context, Model, NonRetryable, delegate, graph_specialist
from recibo._internal.callbacks import await_if_needed
from recibo.testing import Mesh, Provider
from recibo_worker.direct_request_guard import guard_handler

summarize = Capability("summarize", str, str)
BODY = {"model": "own", "messages": [{"role": "user", "content": "Hello?"}]}


class State(TypedDict, total=False):
    name: str
    text: str


@pytest.fixture(scope="module")
def direct_provider():
    with Provider() as provider:
        yield provider


def send_with_openai(base_url, ctx):
    with openai.OpenAI(base_url=base_url, api_key="own", max_retries=0) as client:
        client.chat.completions.create(**BODY)


def send_and_suppress_error(base_url, ctx):
    with contextlib.suppress(Exception):
        httpx.post(f"{base_url}/chat/completions", json=BODY, trust_env=False)


def send_with_requests(base_url, ctx):
    with requests.Session() as session:
        session.trust_env = False
        session.post(f"{base_url}/embeddings", json={"model": "own", "input": "a"})


async def send_with_aiohttp(base_url, ctx):
    async with aiohttp.ClientSession() as session, session.post(f"{base_url}/chat/completions", json=BODY):
        pass


def build_graph(base_url):
    chat = ChatOpenAI(model="own", base_url=base_url, api_key="own")

    async def answer(state):
        return {"messages": [await chat.ainvoke(state["messages"])]}

    return StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")


def send_from_graph(base_url, ctx):
    return graph_specialist(summarize, lambda ctx: build_graph(base_url)).handle("Hello?", ctx)


async def call_with_guard(handle, base_url, gateway):
    model = Model(gateway.base_url, "key", "main")
    ctx = Context("conversation", "execution", "call", 1, "key", datetime.now(UTC), find_model=lambda: model)
    return await await_if_needed(guard_handler("summarize", handle)(base_url, ctx))


@pytest.mark.parametrize(
    "handle", [send_with_openai, send_and_suppress_error, send_with_requests, send_with_aiohttp, send_from_graph]
)
async def test_a_model_request_is_sent_only_to_the_gateway(provider, direct_provider, handle):
    direct_provider.requests.clear()
    with pytest.raises(NonRetryable, match=rf"127\.0\.0\.1:{direct_provider.port}.*`allow_direct_requests: true`"):
        await call_with_guard(handle, direct_provider.base_url, provider)
    assert direct_provider.requests == []
    await call_with_guard(handle, provider.base_url, provider)
    assert len(provider.requests) == 1


async def test_a_request_with_the_attempts_token_may_go_to_another_gateway_replica(provider, direct_provider):
    async def send_request(base_url, ctx):
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {ctx.model.api_key}"}) as session,
            session.post(f"{base_url}/chat/completions", json=BODY) as response,
        ):
            return response.status

    assert await call_with_guard(send_request, direct_provider.base_url, provider) == 200


@pytest.mark.parametrize(
    ("path", "body", "is_refused"),
    [
        ("/v1/messages", BODY, True),
        ("/v1/responses", {"model": "own", "input": "Hello?"}, True),
        ("/v1beta/models/own:generateContent", {"contents": []}, True),
        ("/v1/messages", {"to": "+15550100", "text": "Hello."}, False),
        ("/cars", {"model": "coupe", "input": "petrol"}, False),
    ],
)
async def test_only_model_requests_are_refused(provider, direct_provider, path, body, is_refused):
    def send_request(url, ctx):
        return httpx.post(url, json=body, trust_env=False)

    with pytest.raises(NonRetryable) if is_refused else contextlib.nullcontext():
        response = await call_with_guard(send_request, f"http://127.0.0.1:{direct_provider.port}{path}", provider)
        assert response.status_code == 404


HANDLER_SOURCE = """
import httpx
from recibo import Capability, specialist

def send_request(url: str, ctx) -> str:
    body = {"model": "own", "messages": [{"role": "user", "content": "Hello?"}]}
    return httpx.post(url, json=body, trust_env=False).json()["choices"][0]["message"]["content"]

guarded = specialist(Capability("guarded", str, str))(send_request)
exempt = specialist(Capability("exempt", str, str))(send_request)
"""
WORKSPACE = """
name: direct
specialists:
  guarded: {handler: "direct_request_handlers:guarded"}
  exempt: {handler: "direct_request_handlers:exempt", allow_direct_requests: true}
"""


def test_the_entry_decides_whether_a_direct_request_fails_the_call(provider, direct_provider, tmp_path):
    async def delegate_request(state):
        return {
            "text": await delegate(Capability(state["name"], str, str), f"{direct_provider.base_url}/chat/completions")
        }

    (tmp_path / "direct_request_handlers.py").write_text(HANDLER_SOURCE)
    (tmp_path / "recibo.yaml").write_text(WORKSPACE)
    graph = StateGraph(State).add_node(delegate_request).add_edge(START, "delegate_request")
    direct_provider.requests.clear()
    with Mesh(tmp_path / "recibo.yaml", flows={"flow": graph}, provider=provider) as mesh:
        assert "`allow_direct_requests: true`" in mesh.start("flow", {"name": "guarded"}).error.message
        assert direct_provider.requests == []
        assert mesh.start("flow", {"name": "exempt"}).output["text"] == "Hello."

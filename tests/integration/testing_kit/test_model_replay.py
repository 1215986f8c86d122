"""The kit replays a node's model replies where the gateway's journal does."""

import contextlib
import itertools
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from recibo import Effect, chat_model, perform, sleep
from recibo.testing import Mesh, Provider

send = Effect("send", list[str], list[str])


class State(TypedDict, total=False):
    texts: list[str]


async def invoke_model():
    message = await chat_model().ainvoke("Memo?")
    return message.text


async def stream_model():
    return "".join([chunk.text async for chunk in chat_model().astream("Memo?")])


@contextlib.contextmanager
def open_mesh(node):
    graph, numbers = StateGraph(State).add_node("node", node).add_edge(START, "node"), itertools.count(1)
    with (
        Provider(lambda request: f"memo {next(numbers)}") as provider,
        Mesh(flows={"flow": graph}, handlers={send: lambda texts, ctx: texts}, provider=provider) as mesh,
    ):
        yield mesh, provider


@pytest.mark.parametrize("request_text", [invoke_model, stream_model])
def test_identical_requests_replay_their_own_replies_after_each_park(request_text):
    async def node(state):
        texts = await perform(send, [await request_text(), await request_text()])
        return {"texts": await perform(send, [*texts, await request_text()])}

    with open_mesh(node) as (mesh, provider):
        assert mesh.start("flow").output["texts"] == ["memo 1", "memo 2", "memo 3"]
        assert mesh.start("flow").output["texts"] == ["memo 4", "memo 5", "memo 6"]
        assert len(provider.requests) == 6


def test_a_replayed_reply_keeps_its_message_id():
    async def node(state):
        return {"texts": await perform(send, [(await chat_model().ainvoke("Memo?")).response_metadata["id"]])}

    with open_mesh(node) as (mesh, _):
        assert mesh.start("flow").status == "completed"


@pytest.mark.parametrize(("has_durable_call", "expected"), [(False, "memo 2"), (True, "memo 1")])
def test_a_retry_gets_a_new_reply_unless_a_durable_call_followed(has_durable_call, expected):
    errors = [RuntimeError("The reply is unusable.")]

    async def node(state):
        text = await invoke_model()
        if has_durable_call:
            await sleep(1)
        if errors:
            raise errors.pop()
        return {"texts": [text]}

    with open_mesh(node) as (mesh, _):
        run = mesh.start("flow")
        mesh.advance(1)
        run.retry()
        assert run.output["texts"] == [expected]

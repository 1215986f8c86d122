"""Synchronous LangChain middleware in an async agent: thread limits and cancellation."""

import asyncio
import threading

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage

from recibo.langchain._sync_middleware import enable_sync_middleware
from recibo.testing import Mesh


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


@wrap_tool_call
def pass_through(request, handler):
    return handler(request)


def build_agent(tool, call_count):
    calls = [{"name": tool.__name__, "args": {}, "id": str(index)} for index in range(call_count)]
    model = ScriptedModel(responses=[AIMessage("", tool_calls=calls), AIMessage("Done.")])
    return create_agent(model, [tool], middleware=[pass_through])


def test_concurrent_sync_hooks_are_not_limited_by_the_default_thread_pool_size():
    barrier = threading.Barrier(40, timeout=30)

    def wait_at_barrier() -> int:
        """Wait until every tool call runs."""
        return barrier.wait()

    with Mesh(flows={"agent": build_agent(wait_at_barrier, barrier.parties)}) as mesh:
        messages = mesh.start("agent", {"messages": ["Go."]}).output["messages"]
    assert sorted(int(message["content"]) for message in messages[2:-1]) == list(range(barrier.parties))


async def test_cancelling_an_agent_outside_a_flow_cancels_its_tool():
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def wait_forever() -> None:
        """Wait until cancelled."""
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    agent = build_agent(wait_forever, 1)
    enable_sync_middleware()
    task = asyncio.create_task(agent.ainvoke({"messages": ["Go."]}))
    async with asyncio.timeout(30):
        await started.wait()
        task.cancel()
        await cancelled.wait()
        await asyncio.wait([task])
    assert task.cancelled()

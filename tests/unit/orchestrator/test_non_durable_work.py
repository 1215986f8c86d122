"""Non-durable work (timers, sockets, threads) concurrent with a durable wait prevents a park. Other awaits do not."""

import asyncio
import contextlib
import time
from typing import Any

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.func import task

from recibo import blocking, wait_for
from recibo.testing import Mesh
from tests.support.orchestrator.generated_graphs import ScriptedModel
from tests.unit.orchestrator.test_invocations import build_graph


async def wait_for_signal(state=None):
    await wait_for("go", Any)


async def sleep_twice():
    await asyncio.sleep(2)
    await asyncio.gather(asyncio.sleep(2))


async def sleep_in_generator():
    async def generate_items():
        yield await asyncio.sleep(2)

    return [item async for item in generate_items()]


@contextlib.asynccontextmanager
async def serve_delayed_response():
    """Yield the port of a loopback server that responds after 0.15 s.

    The handler awaits a bare future, so only the client's socket is detected as non-durable work.
    """

    async def send_response(reader, writer):
        loop = asyncio.get_running_loop()
        await reader.readuntil(b"\r\n\r\n")
        loop.call_later(0.15, (delay := loop.create_future()).set_result, None)
        await delay
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(send_response, "127.0.0.1", 0)
    with contextlib.closing(server):
        yield server.sockets[0].getsockname()[1]


async def read_stream():
    async with serve_delayed_response() as port:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(b"GET / HTTP/1.1\r\n\r\n")
            await reader.read()


async def request_with_httpx():
    async with serve_delayed_response() as port, httpx.AsyncClient(trust_env=False) as client:
        await client.get(f"http://127.0.0.1:{port}")


async def sleep_after_thread():
    await asyncio.to_thread(time.sleep, 0.01)
    await asyncio.sleep(2)


@pytest.mark.parametrize("is_race", [True, False], ids=["race", "background"])
@pytest.mark.parametrize("work", [sleep_twice, sleep_in_generator, read_stream, request_with_httpx, sleep_after_thread])
def test_non_durable_work_completes_during_a_durable_wait(work, is_race):
    async def run_work(state):
        signal_task = asyncio.create_task(wait_for_signal())
        if is_race:
            await asyncio.wait([signal_task, asyncio.create_task(work())], return_when=asyncio.FIRST_COMPLETED)
        else:
            await work()
        return {"log": [signal_task.cancel()]}

    with Mesh(flows={"flow": build_graph(run_work)}) as mesh:
        assert mesh.start("flow").output["log"] == [True]


async def wait_with_lock():
    lock = asyncio.Lock()

    async def wait_once(is_first):
        async with lock:
            if is_first:
                await wait_for_signal()

    await asyncio.gather(wait_once(True), wait_once(False))


async def wait_with_event_and_queue():
    event, queue = asyncio.Event(), asyncio.Queue()
    async with asyncio.TaskGroup() as group:
        group.create_task(event.wait())
        group.create_task(queue.get())
        await wait_for_signal()
        event.set()
        queue.put_nowait(None)


async def wait_with_durable_sleep():
    tasks = [asyncio.create_task(wait_for_signal()), timer := asyncio.create_task(asyncio.sleep(3600))]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    timer.cancel()


def wait_in_thread():
    blocking(wait_for_signal())


async def wait_with_heartbeat():
    async def send_heartbeats():
        for _ in range(10**9):
            await asyncio.sleep(5)

    heartbeat = asyncio.create_task(send_heartbeats())
    await wait_for_signal()
    heartbeat.cancel()


async def wait_in_streamed_agent():
    @tool
    async def request_signal(label: str) -> str:
        """Wait for the signal."""
        await wait_for_signal()
        return label

    agent = create_agent(ScriptedModel(turns=[["request_signal"]]), [request_signal])
    async with asyncio.timeout(3600):
        async for _ in agent.astream({"messages": ["start"]}, stream_mode=["messages", "custom"], subgraphs=True):
            pass


WAIT_FUNCTIONS = {
    "streamed_agent": wait_in_streamed_agent,
    "lock": wait_with_lock,
    "event_and_queue": wait_with_event_and_queue,
    "durable_sleep": wait_with_durable_sleep,
    "timeout": lambda: asyncio.wait_for(wait_for_signal(), 3600),
    "blocking": lambda: asyncio.to_thread(wait_in_thread),
    "subgraph": lambda: build_graph(wait_for_signal).ainvoke({}),
    "task": lambda: task(wait_for_signal)(),
    "sync_task": lambda: task(wait_in_thread)(),
    "heartbeat": wait_with_heartbeat,
}


@pytest.mark.parametrize("kind", WAIT_FUNCTIONS)
def test_only_non_durable_work_prevents_a_park(kind):
    async def run_wait(state):
        await WAIT_FUNCTIONS[kind]()

    with Mesh(flows={"flow": build_graph(run_wait)}) as mesh:
        execution = mesh.start("flow")
        assert any(event.type == "execution.parked" for event in execution.events) == (kind != "heartbeat")
        execution.signal("go")
        assert execution.status == "completed"

"""The limit on streams, and the response that sends them."""

import asyncio
import contextlib

import pytest

from recibo_api.streaming.event_stream_response import EventStreamResponse
from recibo_api.streaming.stream_limit import StreamLimitMiddleware, compute_stream_limit
from recibo_contracts.calls.models import Principal
from recibo_contracts.limits import MIB

STREAM_PATH = "/v1/executions/1/events"


async def stream_until_disconnect(scope, receive, send):
    async def generate_items():
        yield b"first"
        await asyncio.Event().wait()

    await EventStreamResponse(generate_items())(scope, receive, send)


@contextlib.asynccontextmanager
async def open_request(app, principal="ana", path=STREAM_PATH, method="GET", headers=()):
    """Yield the response's status. Disconnect at the exit, and wait until `app` returns."""
    incoming, outgoing = asyncio.Queue(), asyncio.Queue()
    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": list(headers)}
    task = asyncio.create_task(
        app(scope | {"principal": Principal(name=principal, roles=())}, incoming.get, outgoing.put)
    )
    yield (await outgoing.get())["status"]
    incoming.put_nowait({"type": "http.disconnect"})
    await task


async def test_one_principal_cannot_take_every_stream():
    app = StreamLimitMiddleware(stream_until_disconnect, 20)
    for _ in range(2):  # The second round needs the capacity that the disconnects have released.
        async with contextlib.AsyncExitStack() as stack:
            statuses = [await stack.enter_async_context(open_request(app, name)) for name in ["ana"] * 19 + ["bo"] * 3]
            assert statuses == [200] * 18 + [429, 200, 200, 429]
            assert await stack.enter_async_context(open_request(app, path="/v1/executions/1")) == 200


@pytest.mark.parametrize(
    "options",
    [
        {"path": "/v1/flows/chat/stream", "method": "POST"},
        {"path": "/v1/a2a/chat", "method": "POST"},
        {"path": "/v1/mcp", "method": "POST"},
        {"path": "/v1/executions/1", "headers": [(b"prefer", b"wait=300")]},
    ],
)
async def test_every_request_that_can_wait_is_limited(options):
    app = StreamLimitMiddleware(stream_until_disconnect, 1)
    async with open_request(app, **options) as first_status, open_request(app, **options) as second_status:
        assert (first_status, second_status) == (200, 429)


async def test_a_request_with_large_headers_counts_as_several_streams():
    app = StreamLimitMiddleware(stream_until_disconnect, 4)
    async with open_request(app, headers=[(b"cookie", bytes(60_000))]) as first_status, open_request(app) as status:
        assert (first_status, status) == (200, 429)


def test_one_principal_gets_ten_thousand_streams_in_one_gibibyte():
    assert compute_stream_limit(1024 * MIB) * 0.9 >= 10_000


async def test_a_keep_alive_follows_an_event_and_the_end_completes_the_response():
    bodies, keep_alive_event = [], asyncio.Event()

    async def generate_items():
        yield b"event"
        await keep_alive_event.wait()

    async def send(message):
        bodies.append(message.get("body"))
        if message.get("body", b"").startswith(b":"):
            keep_alive_event.set()

    await EventStreamResponse(generate_items(), keep_alive_seconds=0.01)({}, asyncio.Queue().get, send)
    assert (bodies[1], bodies[2][:1], bodies[-1]) == (b"event", b":", b"")

"""The limits and timeouts of the HTTP server that every service uses, on real loopback connections."""

import asyncio
import contextlib
import socket
from unittest import mock

import pytest
import uvloop
from anyio.from_thread import start_blocking_portal

from recibo_contracts.limits import MIB
from recibo_platform.config.settings import Settings
from recibo_platform.runtime import http_connections
from recibo_platform.runtime.http_connections import MAX_HEAD_BYTES, MAX_HEADER_COUNT, LimitedHttpProtocol
from recibo_platform.runtime.service import Service
from tests.support.waiting import wait_until

LARGE_RESPONSE_BYTES = 16 * MIB
TIMEOUT_SECONDS = http_connections.STALL_TIMEOUT_SECONDS


class ManualClockServer:
    """A server whose timeouts advance only in `advance_time`."""

    def __init__(self, portal):
        self.portal = portal
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.connections = set()
        self.gate = asyncio.Event()
        self.request_count = self.received_bytes = 0
        self.sockets = contextlib.ExitStack()

    async def handle_request(self, scope, receive, send):
        self.request_count += 1
        if scope["path"] == "/gated":
            await self.gate.wait()
        while scope["path"] != "/unread":
            message = await receive()
            self.received_bytes += len(message.get("body", b""))
            if not message.get("more_body"):
                break
        body = b"x" * LARGE_RESPONSE_BYTES if scope["path"] == "/large" else b"done"
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})

    @contextlib.asynccontextmanager
    async def serve(self):
        async def capture_connections(connections):
            self.connections = connections

        assert isinstance(asyncio.get_running_loop(), uvloop.Loop)
        service = Service(Settings(shutdown_grace=1), self.listener)
        with mock.patch.object(http_connections, "close_stalled_connections", capture_connections):
            async with service.exit_stack, service.serve_http(mock.AsyncMock(), self.handle_request):
                yield

    def connect(self, data=b""):
        client = self.sockets.enter_context(socket.create_connection(self.listener.getsockname(), timeout=30))
        wait_until(lambda: self.connections)
        client.sendall(data)
        return client

    def get_connection(self):
        (connection,) = self.connections
        return connection

    def advance_time(self, seconds):
        def check_timeouts():
            for _ in range(seconds):
                for connection in list(self.connections):
                    connection.check_timeouts(1)

        self.portal.call(check_timeouts)


@pytest.fixture
def server():
    with (
        mock.patch("recibo_platform.runtime.service.gc"),
        mock.patch("recibo_platform.runtime.service.limit_collection_rate", mock.AsyncMock()),
        start_blocking_portal(backend_options={"use_uvloop": True}) as portal,
    ):
        server = ManualClockServer(portal)
        with server.listener, portal.wrap_async_context_manager(server.serve()), server.sockets:
            yield server


def build_head(path, *headers):
    return "\r\n".join([f"POST {path} HTTP/1.1", "host: localhost", *headers, "", ""]).encode()


def read_until(client, suffix):
    data = b""
    while not data.endswith(suffix):
        chunk = client.recv(MIB)
        assert chunk, f"The connection closed after {data!r}."
        data += chunk
    return data


def read_until_closed(client):
    return b"".join(iter(lambda: client.recv(MIB), b""))


@pytest.mark.parametrize(
    "build_request",
    [
        pytest.param(lambda: build_head("/healthz", "large: " + "x" * 20 * MIB), id="header"),
        pytest.param(lambda: build_head("/" + "x" * MAX_HEAD_BYTES), id="request line"),
        pytest.param(lambda: build_head("/", *["name: value"] * MAX_HEADER_COUNT), id="header count"),
    ],
)
def test_an_oversized_head_gets_431_and_reaches_no_handler(server, build_request):
    client = server.connect(build_request())
    assert read_until(client, b"}").startswith(b"HTTP/1.1 431 ")
    server.advance_time(TIMEOUT_SECONDS)
    assert (read_until_closed(client), server.request_count) == (b"", 0)


def test_oversized_trailers_close_the_connection(server):
    head = build_head("/", "transfer-encoding: chunked")
    with contextlib.suppress(ConnectionError):
        server.connect(head + b"0\r\nlarge: " + b"x" * 3 * MAX_HEAD_BYTES)
    wait_until(lambda: not server.connections)


def test_the_head_limit_applies_to_each_request_and_not_to_bodies(server):
    padding_bytes = MAX_HEAD_BYTES - len(build_head("/", f"content-length: {MIB}", "large: "))
    client = server.connect()
    for _ in range(2):
        client.sendall(build_head("/", f"content-length: {MIB}", "large: " + "x" * padding_bytes) + b"x" * MIB)
        assert read_until(client, b"done").startswith(b"HTTP/1.1 200 ")


def test_too_many_pipelined_requests_close_the_connection(server):
    client = server.connect(build_head("/") * (http_connections.MAX_PIPELINED_REQUESTS + 2))
    assert read_until_closed(client).startswith(b"HTTP/1.1 400 ")


def test_a_connection_that_sends_nothing_is_closed(server):
    client = server.connect()
    server.advance_time(http_connections.HEAD_TIMEOUT_SECONDS + 1)
    assert read_until_closed(client) == b""


def test_a_head_times_out_even_if_it_keeps_arriving(server):
    client = server.connect(build_head("/"))
    read_until(client, b"done")
    for part in (b"GET / HT", b"TP/1.1\r\n"):
        expected_bytes = server.get_connection()._head_bytes + len(part)
        client.sendall(part)
        wait_until(lambda: server.get_connection()._head_bytes == expected_bytes)  # noqa: B023
        server.advance_time(http_connections.HEAD_TIMEOUT_SECONDS - 1)
    assert read_until_closed(client).startswith(b"HTTP/1.1 408 ")


def test_a_body_times_out_only_when_it_stalls(server):
    client = server.connect(build_head("/", "content-length: 4"))
    for byte_count in (1, 2, 3):
        client.sendall(b"x")
        wait_until(lambda: server.received_bytes == byte_count)  # noqa: B023
        server.advance_time(TIMEOUT_SECONDS)
    server.advance_time(1)
    assert read_until_closed(client).startswith(b"HTTP/1.1 408 ")


@pytest.mark.parametrize("headers", [(), ("content-length: 1", "expect: 100-continue")])
def test_a_client_that_waits_for_the_server_has_no_timeout(server, headers):
    client = server.connect(build_head("/gated", *headers))
    wait_until(lambda: server.request_count)
    server.advance_time(10 * TIMEOUT_SECONDS)
    server.portal.call(server.gate.set)
    if headers:
        read_until(client, b"100 Continue\r\n\r\n")
        client.sendall(b"x")
    read_until(client, b"done")


def test_a_body_that_the_server_has_paused_has_no_timeout(server):
    client = server.connect(build_head("/gated", "content-length: 70001") + b"x" * 70_000)
    wait_until(lambda: server.get_connection().flow.read_paused)
    server.advance_time(10 * TIMEOUT_SECONDS)
    server.portal.call(server.gate.set)
    client.sendall(b"x")
    read_until(client, b"done")


def test_a_connection_is_kept_alive_after_a_discarded_body_but_not_during_a_stalled_one(server):
    head = build_head("/unread", "content-length: 2")
    client = server.connect(head)
    read_until(client, b"done")
    client.sendall(b"xx")
    wait_until(lambda: not server.get_connection()._is_in_body)
    server.advance_time(2 * TIMEOUT_SECONDS)
    client.sendall(head + b"x")
    read_until(client, b"done")
    server.advance_time(http_connections.DISCARD_TIMEOUT_SECONDS + 1)
    assert read_until_closed(client) == b""


def test_a_response_times_out_only_when_its_reader_stalls(server):
    # Either buffer could otherwise grow to hold the unread part of the response.
    server.listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB // 8)
    client = server.connect()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MIB // 8)
    client.sendall(build_head("/large"))
    with client.makefile("rb") as reader:
        for _ in range(3):
            assert len(reader.read(4 * MIB)) == 4 * MIB
            server.advance_time(TIMEOUT_SECONDS - 1)
    assert server.connections
    wait_until(lambda: server.advance_time(TIMEOUT_SECONDS) or not server.connections)


async def test_every_connection_is_checked_periodically(monkeypatch):
    monkeypatch.setattr(http_connections, "CHECK_INTERVAL_SECONDS", 0.001)
    connection = mock.Mock(LimitedHttpProtocol)
    connection.check_timeouts.side_effect = [None, asyncio.CancelledError]
    with pytest.raises(asyncio.CancelledError):
        await http_connections.close_stalled_connections([connection])
    assert connection.check_timeouts.call_args_list == [mock.call(0.001)] * 2

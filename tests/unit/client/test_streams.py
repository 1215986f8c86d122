"""Reconnection of the client's streams, against a loopback server that sends scripted responses."""

import contextlib
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from recibo import ApiError, Client

END_FRAME = b'event: end\ndata: {"type": "end"}\n\n'


@contextlib.contextmanager
def connect_to_scripted_api(*response_bodies: bytes, retry_for: float = 30) -> Iterator[Client]:
    """Yield a client whose requests receive `response_bodies` in order, and then empty bodies."""
    remaining_bodies = iter(response_bodies)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(next(remaining_bodies, b""))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with Client(f"http://127.0.0.1:{server.server_port}", "token", retry_for=retry_for) as client:
                yield client
        finally:
            server.shutdown()


def test_truncated_frame_is_discarded_on_reconnection() -> None:
    with connect_to_scripted_api(END_FRAME[:-5], END_FRAME) as client:
        assert [frame.type for frame in client.watch("id")] == ["end"]


def test_comments_unknown_frame_types_and_frames_after_the_end_are_skipped() -> None:
    with connect_to_scripted_api(b":\n\nevent: future\ndata: {}\n\n" + END_FRAME * 2) as client:
        assert [frame.type for frame in client.watch("id")] == ["end"]


def test_stream_that_keeps_closing_without_data_raises_after_the_retry_timeout() -> None:
    with connect_to_scripted_api(retry_for=0.2) as client, pytest.raises(ApiError, match="closed before its `end`"):
        list(client.watch("id"))

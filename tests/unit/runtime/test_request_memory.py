"""Request bodies and large responses wait for memory, and a slow client can't keep it from others."""

import asyncio
import json

import pytest

from recibo_contracts.limits import MIB
from recibo_contracts.serialization.memory_estimates import estimate_parsed_bytes
from recibo_platform.config.settings import Settings
from recibo_platform.runtime import request_memory as request_memory_module
from recibo_platform.runtime.memory_budget import compute_memory_budget
from recibo_platform.runtime.request_memory import (
    MemoryLimitExceeded,
    RequestMemoryMiddleware,
    TransferTooSlow,
    read_request_body,
    request_memory,
)

BUDGET_BYTES = 32 * MIB
BODY_BYTES = 4 * MIB
COPY_COUNT = 4
"""With this count, the budget processes one body of `BODY_BYTES` at a time."""
CHUNK_BYTES = 64 * 1024


class FakeClient:
    """Sends `size` bytes, and stalls after `stall_after` of them until `resume_event` is set."""

    def __init__(self, size, *, is_chunked=False, stall_after=None):
        self.size = size
        self.content_length = None if is_chunked else size
        self.stall_after = stall_after
        self.sent_bytes = self.received_bytes = 0
        self.resume_event = asyncio.Event()
        self.finish_event = asyncio.Event()
        self.outcome = None

    async def receive(self):
        await (self.resume_event.wait() if self.sent_bytes == self.stall_after else asyncio.sleep(0))
        chunk = b"x" * min(CHUNK_BYTES, self.size - self.sent_bytes)
        self.sent_bytes += len(chunk)
        return {"type": "http.request", "body": chunk, "more_body": self.sent_bytes < self.size}

    async def send(self, message):
        if self.received_bytes == self.stall_after:
            await self.resume_event.wait()
        self.received_bytes += len(message["body"])
        self.outcome = None if message["more_body"] else "received"


async def handle_request(scope, receive, send):
    client = scope["client"]
    if scope["is_download"]:
        await request_memory.get().reserve_response(COPY_COUNT * client.size)
        return await send({"type": "http.response.body", "body": b"x" * client.size})
    try:
        assert len(await read_request_body(receive, client.content_length, 2 * BODY_BYTES, COPY_COUNT)) == client.size
    except TransferTooSlow:
        client.outcome = "too slow"
    else:
        client.outcome = "admitted"
        await client.finish_event.wait()
    return None


@pytest.fixture
def app():
    app = RequestMemoryMiddleware(handle_request, BUDGET_BYTES)
    yield app
    assert (app.uploads.used_bytes, app.processing.used_bytes) == (0, 0)


def start_request(app, client, *, is_download=False):
    return asyncio.create_task(app({"client": client, "is_download": is_download}, client.receive, client.send))


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0)


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_excess_bodies_wait_unread_and_all_complete_while_small_ones_pass(app, is_chunked):
    clients = [FakeClient(BODY_BYTES, is_chunked=is_chunked) for _ in range(20)]
    tasks = [start_request(app, client) for client in clients]
    for finished_count in range(len(clients)):
        await wait_until(lambda: any(client.outcome == "admitted" for client in clients))
        for size in (100, 2 * CHUNK_BYTES) if finished_count == 0 else ():
            (small_client := FakeClient(size // 2)).finish_event.set()
            await start_request(app, small_client)
        (admitted_client,) = [client for client in clients if client.outcome == "admitted"]
        buffered_bytes = sum(client.sent_bytes for client in clients if client.outcome is None)
        assert buffered_bytes <= app.uploads.capacity + BODY_BYTES + 2 * CHUNK_BYTES * len(clients)
        admitted_client.outcome = "finished"
        admitted_client.finish_event.set()
    await asyncio.gather(*tasks)


async def test_a_medium_body_does_not_wait_behind_large_ones():
    app = RequestMemoryMiddleware(handle_request, 16 * BUDGET_BYTES)
    with await app.processing.reserve(app.processing.capacity * 7 // 8):
        large_task = start_request(app, large_client := FakeClient(BODY_BYTES))
        await wait_until(lambda: app.processing.waiter_count)
        (medium_client := FakeClient(4 * CHUNK_BYTES)).finish_event.set()
        await start_request(app, medium_client)
        assert (medium_client.outcome, large_client.outcome) == ("admitted", None)
    large_client.finish_event.set()
    await large_task


@pytest.mark.parametrize(("stall_after", "expected_outcome"), [(MIB, "admitted"), (7 * MIB, "too slow")])
async def test_a_slow_upload_is_ended_only_if_it_blocks_another(app, monkeypatch, stall_after, expected_outcome):
    monkeypatch.setattr(request_memory_module, "RATE_INTERVAL_SECONDS", 0)
    slow_client, fast_client = FakeClient(2 * BODY_BYTES, stall_after=stall_after), FakeClient(BODY_BYTES)
    slow_task = start_request(app, slow_client)
    await wait_until(lambda: slow_client.sent_bytes == stall_after)
    fast_client.finish_event.set()
    await start_request(app, fast_client)
    slow_client.resume_event.set()
    slow_client.finish_event.set()
    await slow_task
    assert (fast_client.outcome, slow_client.outcome) == ("admitted", expected_outcome)


@pytest.mark.parametrize(("size", "expected_outcome"), [(2 * MIB, "received"), (8 * MIB, None)])
async def test_a_slow_download_is_ended_only_if_it_blocks_another(app, monkeypatch, size, expected_outcome):
    monkeypatch.setattr(request_memory_module, "RATE_INTERVAL_SECONDS", 0)
    slow_client, fast_client = FakeClient(size, stall_after=MIB), FakeClient(BODY_BYTES)
    slow_task = start_request(app, slow_client, is_download=True)
    await wait_until(lambda: slow_client.received_bytes == MIB)
    assert app.processing.used_bytes == size
    await start_request(app, fast_client, is_download=True)
    slow_client.resume_event.set()
    await slow_task
    assert (fast_client.received_bytes, slow_client.outcome) == (BODY_BYTES, expected_outcome)


@pytest.mark.parametrize("value", [["ab"] * 1000, [{}] * 1000, "x" * 1000 + "🙂"])
def test_json_that_expands_when_parsed_has_a_higher_estimate(value):
    for data in (json.dumps(value).encode(), json.dumps(value, ensure_ascii=False).encode()):
        assert estimate_parsed_bytes(data) >= 4 * len(data)


@pytest.mark.parametrize(("text", "character_bytes"), [('a,[{"\\', 1), ("é", 1), ("€", 2), ("🙂", 4)])
def test_text_is_estimated_by_its_widest_character_and_not_by_its_punctuation(text, character_bytes):
    data = json.dumps('",[' * MIB + text, ensure_ascii=False).encode()
    for padded_data in (data, b" " + data):  # One of them has an escape sequence across a chunk boundary.
        assert estimate_parsed_bytes(padded_data) == character_bytes * len(padded_data)


@pytest.mark.parametrize(
    ("limit_mib", "character_count", "suffix", "is_accepted"),
    [(400, 20_000_000, "😀", False), (400, 20_000_000, "", True), (1024, 30_000_000, "😀", True)],
)
async def test_a_payload_that_would_exceed_the_memory_limit_alone_is_rejected(
    limit_mib, character_count, suffix, is_accepted
):
    body = b'"%b%b"' % (b"x" * character_count, suffix.encode())

    async def receive():
        return {"type": "http.request", "body": body}

    async def read_body(_scope, receive, _send):
        assert await read_request_body(receive, len(body), len(body), COPY_COUNT, is_execution_payload=True) == body

    app = RequestMemoryMiddleware(read_body, compute_memory_budget(Settings(memory_limit=limit_mib * MIB)))
    if is_accepted:
        await app({}, receive, None)
    else:
        with pytest.raises(MemoryLimitExceeded, match=r"leaves 240 MiB.*4 bytes.*RECIBO_MEMORY_LIMIT"):
            await app({}, receive, None)

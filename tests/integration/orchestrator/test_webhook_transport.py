"""Webhook signatures, checked by the Standard Webhooks reference library, and the responses that pause a sink."""

import base64
import math
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from standardwebhooks import Webhook

from recibo_contracts.config.workspace import Sink
from recibo_contracts.errors import ReciboError, SetupError
from recibo_contracts.events import ExecutionEvent
from recibo_orchestrator.sinks.transports import SinkPaused, load_transport

OLD_SECRET, NEW_SECRET = (f"whsec_{base64.b64encode(bytes([byte]) * 24).decode()}" for byte in (1, 2))
EVENT = ExecutionEvent.model_construct(id="event-1", type="execution.completed", at=datetime.now(UTC))


@pytest.fixture
def post_event(monkeypatch, tmp_path):
    """Return a function that posts an event to a server that sends `response`, and returns the body and headers."""

    async def post(secret, response):
        requests = []

        async def handle_request(request):
            requests.append((await request.read(), dict(request.headers)))
            return response

        monkeypatch.setenv("HOOK_SECRET", secret)
        async with RawTestServer(handle_request) as server:
            transport = load_transport(
                tmp_path, "hook", Sink(webhook=str(server.make_url("/")), secret_env="HOOK_SECRET")
            )
            try:
                await transport(EVENT)
            finally:
                await transport.__self__._session.close()
        return requests[0]

    return post


@pytest.mark.parametrize("separator", [" ", ",", ", ", "\n"])
async def test_during_a_key_rotation_either_key_verifies_the_event(post_event, separator):
    body, headers = await post_event(f"{NEW_SECRET}{separator}{OLD_SECRET}", web.Response(status=204))
    assert [Webhook(secret).verify(body, headers)["id"] for secret in (OLD_SECRET, NEW_SECRET)] == ["event-1"] * 2


@pytest.mark.parametrize("secret", ["0123456789abcdef" * 4, "whsec_c2hvcnQ=", f"{OLD_SECRET}!", f"{OLD_SECRET} x", ","])
async def test_a_secret_that_the_reference_library_would_misread_or_that_is_short_is_rejected(post_event, secret):
    with pytest.raises(SetupError, match=r"HOOK_SECRET.* must be whsec_ followed by at least 24 bytes"):
        await post_event(secret, web.Response(status=204))


@pytest.mark.parametrize(
    ("status", "headers", "expected_seconds"),
    [(410, {}, math.inf), (429, {"Retry-After": "90"}, 90), (503, {"Retry-After": "soon"}, None), (500, {}, None)],
)
async def test_410_and_retry_after_pause_the_sink(post_event, status, headers, expected_seconds):
    with pytest.raises(ReciboError, match=f"answered {status}") as raised:
        await post_event(OLD_SECRET, web.Response(status=status, headers=headers))
    assert (raised.value.seconds if isinstance(raised.value, SinkPaused) else None) == expected_seconds

"""The gateway reserves memory for a provider's large response before it reads the rest of it."""

from unittest import mock

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from recibo_contracts.config.workspace import Engine
from recibo_contracts.limits import MAX_PAYLOAD_BYTES, MIB
from recibo_gateway.providers.http_client import ProviderHttpClient
from recibo_platform.runtime.request_memory import RequestMemoryMiddleware


@pytest.mark.parametrize(
    ("size", "content_type", "is_compressed", "expected_bytes"),
    [
        (MIB, "application/json", False, 0),
        (2 * MIB, "application/json", False, 8 * MIB),
        (2 * MIB, "application/json", True, 4 * MAX_PAYLOAD_BYTES),
        (2 * MIB, "text/event-stream", False, 0),
    ],
)
async def test_a_large_provider_response_reserves_memory(size, content_type, is_compressed, expected_bytes):
    async def respond(_request):
        response = web.Response(body=b"x" * size, content_type=content_type)
        if is_compressed:
            response.enable_compression()
        return response

    async def read_response(*_arguments):
        async with RawTestServer(respond, host="127.0.0.1") as server, aiohttp.ClientSession() as session:
            engine = Engine(provider="openai", model="test", base_url=str(server.make_url("")))
            client = ProviderHttpClient(engine, session)
            assert sum([len(chunk) async for chunk in client.post(client.url, {}, b"{}")]) == size
        assert app.processing.used_bytes == expected_bytes

    app = RequestMemoryMiddleware(read_response, 1024 * MIB)
    await app({}, mock.AsyncMock(), mock.AsyncMock())
    assert app.processing.used_bytes == 0

"""Validating against a JSON Schema never fetches a remote reference."""

import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest

from recibo_contracts.errors import InvalidPayload
from recibo_platform.json_schema.validator import SchemaValidator
from recibo_worker.handlers.agent_tools import create_mcp_tool


@pytest.fixture
def schema_server():
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", paths
        server.shutdown()


def test_no_validator_fetches_a_reference(schema_server):
    url, paths = schema_server
    references = [
        {"$ref": f"{url}/root"},
        {"properties": {"amount": {"$ref": f"{url}/nested#/$defs/Amount"}}},
        {"$id": f"{url}/base", "$ref": "relative"},
    ]
    for schema in references:
        for validate in (SchemaValidator.validate_output, SchemaValidator.validate_input):
            with pytest.raises(InvalidPayload, match="doesn't compile"):
                validate(SchemaValidator(json.dumps(schema)), {"amount": 1}, "The input")
    for schema in [*references, {"$schema": f"{url}/meta"}, {"$dynamicRef": f"{url}/dynamic#node"}]:
        with contextlib.suppress(InvalidPayload):
            SchemaValidator(json.dumps(schema)).validate_input({"amount": 1}, "The input")
        server = SimpleNamespace(describe_tool=mock.AsyncMock(return_value=("", schema)))
        tool = asyncio.run(create_mcp_tool(SimpleNamespace(name="pay", mcp_tool_name="pay", uses_ledger=True), server))
        assert tool.parse_arguments({"amount": 1}) == {"amount": 1}
    httpx.get(f"{url}/control", trust_env=False)
    assert paths == ["/control"]
